"""The sizes at which given parameters of a kernel on plain arrays are legal, for a reader that lacks its spec."""

import ast

from autotune_lib.gpu.device import MAX_GRID, MAX_THREADS
from autotune_lib.specs.array_model import ArrayFile
from autotune_lib.specs.expressions import names_in, number_of, tree_of
from autotune_lib.specs.space import Configuration, Space

_MOST_PARTS = 2000  # terms that each use the last one twice would never end


class _TooLong(Exception):
    pass


def legal_when(space: Space[ArrayFile], configuration: Configuration) -> str:
    """An expression in the sizes alone: the restrictions and the launch's limits. Empty if there is none to give."""
    file, parts = space.spec.file, 0
    if not file.lists(configuration):
        return ""
    conditions = list(file.restrictions)
    conditions += (
        f"{name} == {number_of(each.values[0])} or ({each.when})" for name, each in file.parameters.items() if each.when
    )
    for launch in () if file.is_c else file.launches:
        conditions += (f"({side}) <= {most}" for side, most in zip(launch.grid, MAX_GRID, strict=False))
        conditions.append(f"{' * '.join(f'({side})' for side in launch.block)} <= {MAX_THREADS}")
        conditions.append(f"({launch.shared_bytes}) <= max_shared_bytes")

    def varies(text: str) -> bool:
        return not file.behind(names_in(text)).isdisjoint(file.sizes)

    class Substituted(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            node.args = list(map(self.visit, node.args))
            return node

        def visit_Name(self, node: ast.Name) -> ast.AST:
            nonlocal parts
            if (parts := parts + 1) > _MOST_PARTS:
                raise _TooLong
            if node.id in file.sizes:
                return node
            if varies(node.id):
                return self.visit(tree_of(file.terms[node.id]).body)
            return ast.Constant(+space.evaluate([node.id], configuration)[0])

    try:
        texts = [ast.unparse(Substituted().visit(tree_of(text))) for text in conditions if varies(text)]
    except (_TooLong, ValueError):
        return ""
    return " and ".join(f"({text})" for text in texts) or "1"
