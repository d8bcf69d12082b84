"""A spec's `nest` field: the loops and array references, such as `a[i][k]`, that the tile model reasons about."""

import ast
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from autotune_lib.specs.documents import Expression, Name, Strict, one_or_many
from autotune_lib.specs.expressions import check_names, names_in

CONSTANT = "1"
Index = tuple[tuple[str, int], ...]  # the factor of each loop, and of CONSTANT
_Polynomial = dict[tuple[str, ...], int]  # the factor of each product of names
_MOST_TERMS = 64


class Reference(NamedTuple):
    """An array reference at given sizes, with an affine index for each dimension."""

    array: str
    indices: tuple[Index, ...]


class Written(NamedTuple):
    """An array reference as the spec spells it, with the sizes still as names."""

    text: str
    array: str
    subscripts: list[_Polynomial]
    is_target: bool


class Extent(NamedTuple):
    """A loop's largest and mean number of iterations, which differ if its bounds depend on outer loops."""

    most: int
    mean: int


class Loop(Strict):
    extent: Expression
    tile: Expression | None = None  # without one, a block runs the whole loop
    parallel: bool = False
    split: bool = False  # whether the loop is a reduction that is split across blocks


class Nest(Strict):
    loops: Annotated[dict[Name, Loop], Field(min_length=1, max_length=8)]
    references: Annotated[list[Expression], BeforeValidator(one_or_many), Field(min_length=1, max_length=64)]
    distinct: dict[Name, Expression] = {}  # for a gathered array, the share of its footprint that is not a repeat

    def written(self) -> list[Written]:
        return [each for text in self.references for each in _references(text, self.loops)]

    def extents(
        self, variables: Collection[str], evaluate: Callable[[str, dict[str, float]], float]
    ) -> dict[str, Extent]:
        """`evaluate` takes an expression and the outer loops' values. A variable hides a loop of the same name."""
        found: dict[str, Extent] = {}
        for name, loop in self.loops.items():
            outer = [each for each in names_in(loop.extent) if each in found and each not in variables]
            corners = itertools.product(*((0, found[each].most - 1) for each in outer))
            most = max(evaluate(loop.extent, dict(zip(outer, corner, strict=True))) for corner in corners)
            mean = evaluate(loop.extent, {each: (found[each].mean - 1) / 2 for each in outer})
            found[name] = Extent(max(1, math.ceil(most)), max(1, math.ceil(mean)))
        return found

    def parsed(self, extents: Mapping[str, int], size_of: Callable[[str], float]) -> list[Reference]:
        """Each distinct reference once. A flat index, such as `i * n + j`, becomes the indices that it stands for."""
        return list(dict.fromkeys(_reference_of(each, extents, size_of) for each in self.written()))

    def check(self, variables: Collection[str], everything: Collection[str]) -> None:
        """Checks the names. Only a tile may use `everything`, which adds the parameters to the input's `variables`."""
        for place, (name, loop) in enumerate(self.loops.items()):
            check_names(f"nest.loops.{name}.extent", [loop.extent], {*variables, *list(self.loops)[:place]})
            check_names(f"nest.loops.{name}.tile", [loop.tile or "1"], everything)
        if not any(loop.tile for loop in self.loops.values()):
            raise ValueError("nest.loops: no loop has a `tile`, so there is nothing to choose")
        references = self.written()
        names = {name for each in references for index in each.subscripts for term in index for name in term}
        check_names("nest.references", names, {*self.loops, *variables})
        check_names("nest.distinct", self.distinct, {each.array for each in references})
        check_names("nest.distinct", self.distinct.values(), variables)

    def check_operands(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        results: Collection[str],
        extents: Mapping[str, int],
        size_of: Callable[[str], float],
    ) -> None:
        """Refuses a nest that does not fit a kernel's arrays. `results` are its written operands and its workspaces."""
        arrays, indexing_a_result = dict.fromkeys((*shapes, *results)), set[str]()
        for written in self.written():
            name, where = written.array, f"nest.references: `{written.text}`"
            if name not in arrays:
                raise ValueError(f"{where} names none of the spec's arrays, which are {', '.join(arrays)}")
            if written.is_target and name not in results:
                raise ValueError(f"{where} is written, but the operand {name} is an input")
            if name in shapes:
                indices = _reference_of(written, extents, size_of).indices
                _check_reach(written, [_span(index, extents) for index in indices], shapes[name])
            if name in results:
                indexing_a_result.update(loop for each in written.subscripts for term in each for loop in term)
        for name, loop in self.loops.items():
            if loop.parallel and name not in indexing_a_result:
                raise ValueError(
                    f"nest.loops.{name}: it is parallel, but no result is indexed by it, so its iterations would write "
                    "the same elements. For a sum that blocks share, use `split: true`"
                )


def _span(index: Index, extents: Mapping[str, int]) -> int:
    """The least number of elements that an index covers. Offsets are left out, since a stencil guards its edges."""
    return 1 + max((abs(factor) * (extents[name] - 1) for name, factor in index if name in extents), default=0)


def _check_reach(written: Written, spans: list[int], shape: tuple[int, ...]) -> None:
    count, shown = len(written.subscripts), f"the operand {written.array} has the shape {list(shape)}"
    if count != len(shape) and 1 not in (count, len(shape)):
        raise ValueError(f"nest.references: `{written.text}` has {count} indices, but {shown}")
    is_alike = len(spans) == len(shape)
    if any(map(int.__gt__, spans, shape)) if is_alike else math.prod(spans) > math.prod(shape):
        raise ValueError(f"nest.references: `{written.text}` runs over {spans} elements, but {shown}")


def _reference_of(written: Written, extents: Mapping[str, int], size_of: Callable[[str], float]) -> Reference:
    indices: list[Index] = []
    for subscript in written.subscripts:
        factors, offsets = Counter[str](), Counter[str]()
        for term, factor in subscript.items():
            number = factor * round(math.prod(size_of(name) for name in term if name not in extents))
            if loop := next((name for name in term if name in extents), None):
                factors[loop] += number
            else:
                offsets["*".join(term) or CONSTANT] += number
        moving = {name: factor for name, factor in factors.items() if factor}
        sides = _sides(moving, offsets.total(), extents)
        # In a one-dimensional index a size stays symbolic, so a[i] and a[i + n] are two regions, not one with a halo.
        indices += sides if len(sides) > 1 else [_index(moving | offsets)]
    return Reference(written.array, tuple(indices))


def _index(factors: Mapping[str, int]) -> Index:
    return tuple(sorted(item for item in factors.items() if item[1]))


def _sides(factors: Mapping[str, int], offset: int, extents: Mapping[str, int]) -> list[Index]:
    """Splits a flat index into dimensions, outermost first. One begins where a stride exceeds the inner loops' span."""
    by_stride: dict[int, dict[str, int]] = defaultdict(dict)
    stride, reach = 1, 0
    for name, factor in sorted(factors.items(), key=lambda item: abs(item[1])):
        stride = abs(factor) if 0 < reach < abs(factor) else stride
        by_stride[stride][name] = round(factor / stride)
        reach += abs(factor) * (extents[name] - 1)
    sides = []
    for stride, side in reversed(by_stride.items()):
        offset -= stride * (steps := round(offset / stride))
        sides.append(_index(side | {CONSTANT: steps}))
    return sides


def _references(text: str, loops: Collection[str]) -> list[Written]:
    """The array references in an expression or a statement."""
    try:
        found = list(_walk(ast.parse(text.strip()), loops))
    except SyntaxError as error:
        raise ValueError(f"nest.references: `{text}` cannot be read: {error.msg}") from None
    if not found:
        raise ValueError(f"nest.references: `{text}` has no array reference, such as A[i][k]")
    return found


def _walk(node: ast.AST, loops: Collection[str]) -> Iterator[Written]:
    if not isinstance(node, ast.Subscript):
        for child in ast.iter_child_nodes(node):
            yield from _walk(child, loops)
        return
    text, subscripts, is_target = ast.unparse(node), list[ast.expr](), isinstance(node.ctx, ast.Store)
    while isinstance(node, ast.Subscript):
        subscripts[:0] = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    yield Written(text, ast.unparse(node), [_affine(each, text, loops) for each in subscripts], is_target)


def _affine(node: ast.expr, reference: str, loops: Collection[str]) -> _Polynomial:
    terms = Counter[tuple[str, ...]]()
    match node:
        case ast.Name(name):
            return {(name,): 1}
        case ast.Constant(int(value)):
            return {(): value}
        case ast.UnaryOp(ast.USub(), operand):
            return {term: -factor for term, factor in _affine(operand, reference, loops).items()}
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            terms.update(_affine(left, reference, loops))
            (terms.update if isinstance(operator, ast.Add) else terms.subtract)(_affine(right, reference, loops))
        case ast.BinOp(left, ast.Mult(), right):
            sides = (_affine(each, reference, loops).items() for each in (left, right))
            for (one, factor), (other, times) in itertools.product(*sides):
                terms[tuple(sorted(one + other))] += factor * times
    if 0 < len(terms) <= _MOST_TERMS and all(sum(name in loops for name in term) <= 1 for term in terms):
        return dict(terms)
    raise ValueError(
        f"nest.references: `{reference}` is not affine, because of `{ast.unparse(node)}`: "
        "an index must be a sum of loops and sizes, each times whole numbers or sizes"
    )
