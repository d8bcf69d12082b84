"""A spec's loop nest: its loops, and its array references in ordinary notation."""

import ast
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from autotune_lib.specs.documents import Strict
from autotune_lib.specs.fields import Expression, Name, check_names, one_or_many

CONSTANT = "1"
Index = tuple[tuple[str, int], ...]  # the factor of each name, and of CONSTANT


class Reference(NamedTuple):
    array: str
    indices: tuple[Index, ...]


class Loop(Strict):
    extent: Expression
    tile: Expression | None = None  # without one, a block runs the whole loop
    parallel: bool = False
    split: bool = False  # a sum that blocks share


class Nest(Strict):
    loops: Annotated[dict[Name, Loop], Field(min_length=1, max_length=8)]
    references: Annotated[list[Expression], BeforeValidator(one_or_many), Field(min_length=1, max_length=64)]
    distinct: dict[Name, Expression] = {}  # for a gathered array, the share of its footprint that is not a repeat

    def parsed(self) -> list[Reference]:
        """Each distinct reference once."""
        return list(dict.fromkeys(each for text in self.references for each in _references(text)))

    def check(self, facts: Collection[str], everything: Collection[str]) -> None:
        """`facts` are known before a configuration is."""
        for name, loop in self.loops.items():
            check_names(f"nest.loops.{name}.extent", [loop.extent], facts)
            check_names(f"nest.loops.{name}.tile", [loop.tile or "1"], everything)
        if not any(loop.tile for loop in self.loops.values()):
            raise ValueError("nest.loops: no loop has a `tile`, so there is nothing to choose")
        references = self.parsed()
        names = {name for each in references for index in each.indices for name, _ in index}
        check_names("nest.references", names, {*self.loops, *facts})
        check_names("nest.distinct", self.distinct, {each.array for each in references})
        check_names("nest.distinct", self.distinct.values(), facts)


def _references(text: str) -> list[Reference]:
    """Those in a reference, an expression or a statement."""
    try:
        found = list(_walk(ast.parse(text.strip())))
    except SyntaxError as error:
        raise ValueError(f"nest.references: `{text}` cannot be read: {error.msg}") from None
    if not found:
        raise ValueError(f"nest.references: `{text}` has no array reference, such as A[i][k]")
    return found


def _walk(node: ast.AST) -> Iterator[Reference]:
    if not isinstance(node, ast.Subscript):
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)
        return
    text, subscripts = ast.unparse(node), list[ast.expr]()
    while isinstance(node, ast.Subscript):
        subscripts[:0] = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    sums = [_affine(each, text) for each in subscripts]
    yield Reference(ast.unparse(node), tuple(tuple(sorted(item for item in each.items() if item[1])) for each in sums))


def _affine(node: ast.expr, reference: str) -> Counter[str]:
    def scaled(terms: Counter[str], factor: int) -> Counter[str]:
        return Counter({name: value * factor for name, value in terms.items()})

    match node:
        case ast.Name(name):
            return Counter({name: 1})
        case ast.Constant(int(value)):
            return Counter({CONSTANT: value})
        case ast.UnaryOp(ast.USub(), operand):
            return scaled(_affine(operand, reference), -1)
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            terms = _affine(left, reference)
            terms.update(scaled(_affine(right, reference), 1 if isinstance(operator, ast.Add) else -1))
            return terms
        case ast.BinOp(left, ast.Mult(), right):
            sides = _affine(left, reference), _affine(right, reference)
            for number, other in (sides, sides[::-1]):
                if number.keys() == {CONSTANT}:
                    return scaled(other, number[CONSTANT])
    raise ValueError(
        f"nest.references: `{reference}` is not affine, because of `{ast.unparse(node)}`: "
        "an index must be a sum of loops and sizes, each times a whole number"
    )
