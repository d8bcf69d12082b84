"""Converts between the sizes of a kernel on plain arrays and its arrays' shapes, and says which sizes are legal."""

import ast
import bisect
from collections.abc import Mapping

from autotune_lib.gpu.kernel import MAX_GRID, MAX_THREADS
from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.expressions import evaluate, number_of, tree_of
from autotune_lib.specs.space import Configuration, Space, Values

Shapes = Mapping[str, tuple[int, ...]]
_MAX_SUBSTITUTIONS = 2000  # terms that each use the one before twice would double the text each time


def shapes_of(file: ArrayFile, sizes: Mapping[str, int], configuration: Configuration) -> dict[str, tuple[int, ...]]:
    """The shape of each array. `configuration` needs only the parameters that shapes depend on."""
    values = Values(file.terms, {**sizes, **{name: number_of(each) for name, each in configuration.items()}}, evaluate)
    shapes = {name: tuple(int(evaluate(side, values)) for side in sides) for name, sides in file.arrays.items()}
    for name, shape in shapes.items():
        if min(shape) < 0:
            raise ValueError(f"with {dict(sizes)}, {name} would have the shape {shape}")
    return shapes


def free_lengths(file: ArrayFile, sizes: Mapping[str, int], given: Shapes) -> dict[str, tuple[int, ...]]:
    """The given shape of each array with a `least_length`, or else the shortest one that would do."""
    least = {name: each.least_length for name, each in file.operands.items() if each.least_length}
    return {name: (max(*given[name], int(evaluate(each, sizes))),) for name, each in least.items()}


def sizes_of(file: ArrayFile, shapes: Shapes, given: Mapping[str, int]) -> dict[str, int]:
    """Infers each size that is not given from the first array with it as a side, or else from a side like `n + 1`."""
    sides: list[tuple[str, int]] = []
    for name, shape in shapes.items():
        if len(shape) != len(texts := file.arrays[name]):
            raise ValueError(f"{name} has shape {shape}: it must be [{', '.join(texts)}]")
        if max(shape) > MAX_SIZE:
            raise ValueError(f"{name} has shape {shape}: the limit for a side is {MAX_SIZE:,}")
        sides += zip(texts, shape, strict=True)
    found = {text: length for text, length in reversed(sides) if text in file.sizes} | dict(given)
    for text, length in sides * len(file.sizes):
        unknown = file.dependencies(text) - file.terms.keys() - found.keys()
        if len(unknown) == 1 and (name := unknown.pop()) in file.sizes:
            found |= _solved(file, text, length, name, found)
    if missing := [name for name in file.sizes if name not in found]:
        if any(missing[0] in shape for shape in file.arrays.values()):
            raise ValueError(f"only an output tells the size {missing[0]}: pass that too")
        raise ValueError(f"these arrays do not tell the size {missing[0]}: pass {missing[0]}=... too")
    return {name: found[name] for name in file.sizes}


def _solved(file: ArrayFile, side: str, length: int, name: str, known: Mapping[str, int]) -> dict[str, int]:
    """Solves `side == length` for the size `name` by bisection. Empty unless exactly one value fits."""

    def length_at(size: int) -> int:
        return int(evaluate(side, Values(file.terms, {**known, name: size}, evaluate)))

    try:
        size = bisect.bisect_left(range(MAX_SIZE), length, key=length_at)
        return {name: size} if length_at(size) == length != length_at(size + 1) else {}
    except ValueError:
        return {}


def legal_when(space: Space[ArrayFile], configuration: Configuration) -> str:
    """The restrictions and the launch's limits for one configuration, as an expression in the sizes alone.

    An exported C header tests it without the spec. It is empty if it cannot be written.
    """
    file, parts = space.spec.file, 0
    if not file.lists(configuration):
        return ""
    conditions = list(file.conditions)
    for launch in () if file.is_c else file.launches:
        conditions += (f"({side}) <= {most}" for side, most in zip(launch.grid, MAX_GRID, strict=False))
        conditions.append(f"{' * '.join(f'({side})' for side in launch.block)} <= {MAX_THREADS}")
        conditions.append(f"({launch.shared_bytes}) <= max_shared_bytes")

    def varies(text: str) -> bool:
        return not file.dependencies(text).isdisjoint(file.sizes)

    class Substituted(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            node.args = list(map(self.visit, node.args))
            return node

        def visit_Name(self, node: ast.Name) -> ast.AST:
            nonlocal parts
            if (parts := parts + 1) > _MAX_SUBSTITUTIONS:
                raise ValueError("the expression is too long")
            if node.id in file.sizes:
                return node
            if varies(node.id):
                return self.visit(tree_of(file.terms[node.id]).body)
            return ast.Constant(+space.evaluate([node.id], configuration)[0])

    try:
        texts = [ast.unparse(Substituted().visit(tree_of(text))) for text in conditions if varies(text)]
    except ValueError:
        return ""
    return " and ".join(f"({text})" for text in texts) or "1"
