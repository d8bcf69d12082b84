"""Recognises a nest that is one product of whole matrices, for which cuBLAS can stand in."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.generators.expressions import (
    DTYPES,
    Access,
    Apply,
    Expression,
    Name,
    Number,
    applied,
    rewritten,
    substituted,
)
from autotune_lib.generators.nests.kernels.products import Contraction, contraction_of
from autotune_lib.generators.nests.kernels.sums import summed_iterators
from autotune_lib.generators.nests.model import Nest, Statement, terms_of
from autotune_lib.generators.nests.parts import Kernel, Part, Step
from autotune_lib.generators.nests.sets import set_of

_TOTAL, _POINT = "total", (Name("p0"), Name("p1"))


class _Term(NamedTuple):
    constant: float
    factors: tuple[Expression, ...]


def _number(literal: Number, kind: str) -> float:
    """Its value once it is cast to `kind`."""
    digits = literal.text.lower().removesuffix("f")
    value = float.fromhex(digits) if "x" in digits else float(digits)
    return float(np.array(value).astype(DTYPES[literal.type]).astype(DTYPES[kind]))


def _expanded(value: Expression, kind: str) -> list[_Term]:
    """The value as a sum of products. A constant term of 0 is left out."""
    match value:
        case (Number() as literal) | Apply("cast", (Number() as literal,)):
            return [_Term(_number(literal, value.type), ())]
        case Apply("+" | "-") if value.type == kind:
            found = (_Term(sign * c, factors) for sign, each in terms_of(value) for c, factors in _expanded(each, kind))
            return [each for each in found if each != (0, ())]
        case Apply("*", (first, second)) if value.type == kind:
            pairs = product(_expanded(first, kind), _expanded(second, kind))
            return [_Term(one.constant * other.constant, one.factors + other.factors) for one, other in pairs]
    return [_Term(1, (value,))]


def _factor(nest: Nest, term: _Term, of: Expression) -> float | str | None:
    """The constant other than 0, or the one parameter, by which the term multiplies `of`."""
    match [each for each in term.factors if each != of], term.factors.count(of):
        case [], 1:
            return term.constant or None
        case [Name(name, nest.real)], 1 if term.constant == 1 and name in nest.variables:
            return nest.variables[name].spelling
    return None


def _fills(nest: Nest, statement: Statement, sides: Mapping[str, Expression]) -> bool:
    """Whether it runs once for each point of the box that has these sides for its iterators."""
    tests = (applied("&&", applied(">=", name, 0), applied("<", name, end)) for name, end in sides.items())
    box = set_of(applied("&&", *tests), statement.iterators)
    return box.intersect_params(nest.valid).is_equal(statement.domain.intersect_params(nest.valid))


def _results(nest: Nest, contraction: Contraction) -> list[tuple[Access, Expression]]:
    """What a point's statements leave in each element of the caller's that they write, in terms of the sum."""
    part, values = contraction.part, dict[Expression, Expression]()
    for statement in sorted(part.points, key=lambda each: each.places):
        value = statement.value
        if statement is part.summed and statement.reduction:
            total: Expression = Name(_TOTAL, statement.target.type)
            total = Apply("*", (contraction.scale, total), total.type) if contraction.scale else total
            value = substituted(statement.reduction.around, {_TOTAL: total})
        point = dict(zip(part.points[statement], _POINT, strict=True))
        values[substituted(statement.target, point)] = rewritten(substituted(value, point), values.get)
    cells = (each for each in values if isinstance(each, Access) and nest.variables[each.array].is_parameter)
    return [(each, values[each]) for each in cells]


def _factors(nest: Nest, result: Access, value: Expression) -> dict[str, float | str | None] | None:
    """Alpha, and beta if the value has the old result in it."""
    total = Name(_TOTAL, result.type)
    terms = sorted(_expanded(value, result.type), key=lambda each: total not in each.factors)
    wanted: dict[str, Expression] = {"alpha": total, "beta": result}
    found = {name: _factor(nest, term, of) for (name, of), term in zip(wanted.items(), terms, strict=False)}
    return found if len(terms) in (1, 2) and None not in found.values() else None


def _matrices(nest: Nest, part: Part, a: Access, b: Access, c: Access) -> dict[str, Any] | None:
    """The arrays' names, sizes and transposes, if the part runs over the whole of each."""
    assert part.summed
    depths = summed_iterators(part)
    i, j, k = map(Name, (*part.points[part.summed], *depths))
    transpose_a, transpose_b = a.operands == (k, i), b.operands == (j, k)
    if not ((transpose_a or a.operands == (i, k)) and (transpose_b or b.operands == (k, j)) and c.operands == _POINT):
        return None
    left, right, result = (nest.variables[each.array] for each in (a, b, c))
    (m, length), n = left.sides[:: -1 if transpose_a else 1], result.sides[1]
    is_whole = result.sides[0] == m and right.sides[:: -1 if transpose_b else 1] == [length, n]
    if not is_whole or result in (left, right) or {a.type, b.type, c.type} != {nest.real}:
        return None
    for statement, point in part.points.items():
        sides = dict(zip(point, (m, n), strict=True)) | ({depths[0]: length} if statement is part.summed else {})
        if not _fills(nest, statement, sides):
            return None
    names = {"a": left.spelling, "b": right.spelling, "c": result.spelling}
    return {**names, "m": m, "n": n, "k": length, "transposed": ["a"] * transpose_a + ["b"] * transpose_b}


def gemm_of(nest: Nest, steps: Sequence[Step]) -> dict[str, Any] | None:
    """The fields of the spec's `vendor`, with expressions for its sizes."""
    match steps:
        case [Kernel([only])] if only.dimensions == 2 and (found := contraction_of(only)):
            match found.terms, _results(nest, found), summed_iterators(only):
                case [(Access() as a, Access() as b)], [(c, value)], [_]:
                    matrices, factors = _matrices(nest, found.part, a, b, c), _factors(nest, c, value)
                    return matrices and factors and matrices | factors
    return None
