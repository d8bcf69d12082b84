"""isl computes with unbounded whole numbers, while C's unsigned ones wrap around. This finds where the two differ."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import (
    COMPARISONS,
    Access,
    Apply,
    Expression,
    Number,
    applied,
    cast,
    common_type,
    linear,
    names_in,
    rewritten,
)
from autotune_lib.generators.nests.sets import CHOICES, PARAMETER, NotAffine, branches, parameters_where, set_of
from autotune_lib.matrix.csr import MAX_SIZE

_BITS = {"int": 32, "unsigned": 32, "long long": 64, "unsigned long long": 64}
_SIGNED = {"unsigned": "int", "unsigned long long": "long long"}
_USUAL_SIZES = 2**12, 2**14
_MODULAR = ("+", "-", "*", "<<", "?:")  # their result is right, up to wrapping, if their operands are


def _seen(value: Expression, points: isl.Set, names: Sequence[str]) -> Iterator[tuple[Expression, str, isl.Set]]:
    """Each part whose true value counts, with a type that must hold it, and the points at which C works it out."""
    operator, operands = getattr(value, "operator", ""), getattr(value, "operands", ())
    reached = [points] * len(operands)
    if isinstance(value, Apply) and operator in CHOICES:
        with suppress(NotAffine):
            reached[1:] = branches(value, points, names)
    for place, (operand, own) in enumerate(zip(operands, reached, strict=False)):
        is_test = operator == "?:" and not place
        is_modular = (operator in _MODULAR or operator == "cast") and not is_test
        if operand.type in _SIGNED and not (is_modular and _BITS.get(value.type, 99) <= _BITS[operand.type]):
            yield operand, operand.type, own
        elif operator in (*COMPARISONS, "/", "%") and (kind := common_type(*operands)) in _SIGNED:
            yield operand, kind, own
        if operator == "cast" and value.type in _SIGNED.values() and _BITS.get(operand.type, 0) >= _BITS[value.type]:
            yield operand, value.type, own
        if operator in COMPARISONS and common_type(*operands) in _BITS.keys() - {"int"}:
            yield operand, "int", own  # the kernels' own bounds and tests are worked out in that
        yield from _seen(operand, own, names)


def _sizes_within(sizes: isl.Set, least: int, most: int) -> isl.Set:
    tests = ((applied(">=", each, least), applied("<=", each, most)) for each in sizes.get_var_names(PARAMETER))
    return parameters_where(*(test for pair in tests for test in pair))


def _wrapping_sizes(value: Expression, points: isl.Set, iterators: Sequence[str]) -> isl.Set:
    """The sizes at which isl would be wrong about the value at one of the points."""
    found = isl.Set("{ : false }")
    for part, kind, reached in _seen(Apply("!", (value,)), points, iterators):
        least = 0 if kind in _SIGNED else -(2 ** (_BITS[kind] - 1))
        for test in (("<", least), (">=", least + 2 ** _BITS[kind])):
            with suppress(NotAffine):
                sizes = (reached & set_of(Apply(test[0], (part, Number(str(test[1])))), iterators)).params()
                found |= sizes if not sizes.is_disjoint(_sizes_within(sizes, 0, MAX_SIZE)) else found
    return found.coalesce()


def _is_usual(sizes: isl.Set) -> bool:
    """Whether these sizes are the rule, and not only the smallest, the largest, or some in the wrong order."""
    return not sizes.is_empty() and _sizes_within(sizes, *_USUAL_SIZES) <= sizes


def _with_signs(test: Expression, points: isl.Set, iterators: Sequence[str]) -> Expression:
    """Compares unsigned numbers that may have fallen below 0 as signed ones, of which the negative are the larger."""

    def rule(part: Expression) -> Expression | None:
        if (
            not (isinstance(part, Apply) and part.operator in COMPARISONS)
            or (kind := common_type(*part.operands)) not in _SIGNED
        ):
            return None
        if _wrapping_sizes(part, points, iterators).is_empty():
            return None
        one, other = (cast(cast(each, kind), _SIGNED[kind]) for each in part.operands)
        plain = Apply(part.operator, (one, other))
        are_alike = Apply("==", tuple(Apply("<", (each, Number("0"))) for each in (one, other)))
        return Apply("?:", (are_alike, plain, Apply(part.operator, (other, one))))

    return rewritten(test, rule)


class Wrapping(NamedTuple):
    """Makes the expressions of one line mean to isl what they mean in C, at all sizes but the `excluded`."""

    excluded: list[isl.Set]
    iterators: Sequence[str]
    line: str

    def _is_excluded(self, sizes: isl.Set) -> bool:
        if _is_usual(sizes):
            return False
        self.excluded.extend([sizes] * (not sizes.is_empty()))
        return True

    def exclude(self, value: Expression, points: isl.Set) -> None:
        if not self._is_excluded(_wrapping_sizes(value, points, self.iterators)):
            raise ValueError(f"{self.line}: an unsigned number in a bound or an index wraps around: make it signed")

    def exact(self, test: Expression, points: isl.Set) -> Expression | None:
        """The test as isl may take it, or None if it is not affine or wraps around at the usual sizes."""
        try:
            set_of(test, self.iterators)
        except NotAffine:
            return None
        test = _with_signs(test, points, self.iterators)
        return test if self._is_excluded(_wrapping_sizes(test, points, self.iterators)) else None

    def resolved(self, value: Expression, points: isl.Set) -> Expression:
        """Also simplifies linear indices, so that two ways to write one are equal."""

        def rule(part: Expression) -> Expression | None:
            if isinstance(part, Access):
                for each in part.operands:
                    self.exclude(each, points)
                indices = (each if linear(each) is None else applied("+", 0, each) for each in part.operands)
                return replace(part, operands=tuple(indices))
            return self._choice(part, points) if isinstance(part, Apply) and part.operator in CHOICES else None

        return rewritten(value, rule)

    def _choice(self, part: Apply, points: isl.Set) -> Expression:
        test, *others = part.operands
        if names_in(test) <= {*self.iterators, *points.get_var_names(PARAMETER)} and (
            exact := self.exact(test, points)
        ):
            reached = branches(replace(part, operands=(exact, *others)), points, self.iterators)
            return replace(part, operands=(exact, *map(self.resolved, others, reached)))
        test = self.resolved(test, points)
        if not _wrapping_sizes(test, points, self.iterators).is_empty():
            test = cast(test, "bool")  # which isl does not look into
        return replace(part, operands=(test, *(self.resolved(each, points) for each in others)))
