"""A loop nest as statements, each with the set of its iterations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import (
    FLOATING,
    TYPES,
    Access,
    Apply,
    Expression,
    Name,
    cast,
    common_type,
    names_in,
    parts_of,
    rewritten,
)
from autotune_lib.generators.nests.sets import CHOICES, NotAffine, branches, cells_of, map_of, set_of

_EXTREMES = {"fmax": "max", "fmin": "min", ">": "max", ">=": "max", "<": "min", "<=": "min"}


class Loop(NamedTuple):
    name: str  # no other loop has it
    sign: int  # -1 if it counts down


@dataclass
class Variable:
    """An array, a number that is passed to the function, or one of its own variables."""

    name: str
    spelling: str  # in the user's file. `name` differs where that would clash
    type: str
    line: str
    declared: list[Expression | None] = field(default_factory=list)  # each side, or None where C does not tell it
    is_parameter: bool = False
    is_flat: bool = False  # it has one index in C, and `sides` are those that this stands for
    sides: list[Expression] = field(default_factory=list)
    private_sides: int = 0  # the first so many give each iteration of a loop a copy of its own


class Reduction(NamedTuple):
    operator: str  # "+", "*", "max" or "min"
    term: Expression
    around: Expression  # the statement's value, with the name `total` in the place of the term
    takes_nan: bool  # a NaN term replaces the greatest or least value so far, as in `m = m > x ? m : x`


@dataclass(frozen=True, eq=False)
class Statement:
    loops: tuple[Loop, ...]
    places: tuple[int, ...]  # its place in the function, and then in each of its loops
    domain: isl.Set
    target: Access
    value: Expression
    line: str
    part_of: "Statement | None" = None  # the statement that has all the iterations, if this has only some
    solved: Mapping[str, Expression] = field(default_factory=dict)  # iterators that a wavefront and the others tell

    @property
    def whole(self) -> "Statement":
        return self.part_of or self

    @cached_property
    def iterators(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.loops)

    def within(self, points: isl.Set) -> "Statement":
        return replace(self, domain=(self.domain & points).coalesce(), part_of=self.whole)

    def where(self, *tests: Expression) -> "Statement":
        points = self.domain
        for each in tests:
            points &= set_of(each, self.iterators)
        return self.within(points)

    def mapped_to(self, values: Sequence[Expression | str]) -> isl.Map:
        return map_of((Name(each) if isinstance(each, str) else each for each in values), self.iterators, self.domain)

    @cached_property
    def written(self) -> isl.Map:
        return cells_of(self.target, self.iterators, self.domain)

    @cached_property
    def reads(self) -> list[tuple[Access, isl.Map]]:
        """Each access with the cells that it reads. Those of a reduction leave its own target out."""
        found: dict[Access, isl.Map] = {}
        value = self.reduction.term if self.reduction else self.value
        for access, points in self._guarded(value, self.domain):
            cells = cells_of(access, self.iterators, points)
            found[access] = found[access].union(cells).coalesce() if access in found else cells
        return list(found.items())

    @property
    def all_reads(self) -> list[tuple[Access, isl.Map]]:
        return self.reads + [(self.target, self.written)] * bool(self.reduction)

    @property
    def accesses(self) -> list[tuple[Access, isl.Map]]:
        return [(self.target, self.written), *self.reads]

    def _guarded(self, value: Expression, points: isl.Set) -> Iterator[tuple[Access, isl.Set]]:
        """C reads only one side of `i > 0 ? a[i - 1] : 0`."""
        if isinstance(value, Access):
            yield value, points
        elif isinstance(value, Apply):
            each_in = [points] * len(value.operands)
            if value.operator in CHOICES and not names_in(value.operands[0]) & self._numbers:
                with suppress(NotAffine):
                    each_in[1:] = branches(value, points, self.iterators)
            for operand, own in zip(value.operands, each_in, strict=False):
                yield from self._guarded(operand, own)

    @cached_property
    def _numbers(self) -> set[str]:
        """The names that are neither iterators nor sizes."""
        return names_in(self.value) - {*self.iterators, *self.domain.get_var_names(isl.dim_type.param)}

    @cached_property
    def reduction(self) -> Reduction | None:
        """How it adds to its target, if it does so again and again in a way whose order only changes the rounding."""
        if self.part_of:
            return self.part_of.reduction
        found = _reduction_of(self.target, self.value)
        return found if found and not self.written.is_injective() else None

    def changed(self, old_to_new: Mapping[Expression, Expression]) -> "Statement":
        target = old_to_new.get(self.target, self.target)
        assert isinstance(target, Access)
        return replace(self, target=target, value=rewritten(self.value, old_to_new.get))


def terms_of(value: Expression, sign: int = 1) -> Iterator[tuple[int, Expression]]:
    """The terms of a sum, each with its sign."""
    if isinstance(value, Apply) and value.operator in ("+", "-"):
        for place, each in enumerate(value.operands):
            own = -sign if value.operator == "-" and place == len(value.operands) - 1 else sign
            yield from terms_of(each, own) if each.type == value.type else [(own, each)]
    else:
        yield sign, value


def _reduction_of(target: Access, value: Expression) -> Reduction | None:
    total, term, operator, takes_nan = Name("total", target.type), None, "", False
    match value:
        case Apply("+" | "-") if (1, target) in (terms := list(terms_of(value))) and len(terms) > 1:
            terms.remove((1, target))
            term = terms[0][1] if terms[0][0] > 0 else Apply("-", (cast(terms[0][1], value.type),), value.type)
            for sign, each in terms[1:]:
                term = Apply("+" if sign > 0 else "-", (cast(term, value.type), each), value.type)
            operator, around = "+", Apply("+", (target, total), target.type)
        case Apply("*" | "fmax" | "fmin" as name, (first, second)) if target in (first, second):
            operator, term = _EXTREMES.get(name, name), second if first == target else first
        case Apply("?:", (Apply(test, (first, second)), then, otherwise)) if test in _EXTREMES:
            if target in (first, second) and {then, otherwise} == {first, second}:
                operator = _EXTREMES[test] if then == first else {"max": "min", "min": "max"}[_EXTREMES[test]]
                term, takes_nan = second if first == target else first, then == target and target.type in FLOATING
    if term is None or target in parts_of(term) or TYPES.index(target.type) < TYPES.index("int"):
        return None
    if common_type(target, term) != target.type and not (target.type in FLOATING and operator in "+*"):
        return None  # each step would then be cut to the target's type
    replaced: dict[Expression, Expression] = {target: target, term: total}
    return Reduction(operator, term, around if operator == "+" else rewritten(value, replaced.get), takes_nan)


@dataclass
class Nest:
    function: str
    variables: dict[str, Variable]  # the function's parameters come first, in their order
    statements: list[Statement]
    sizes: list[str]  # the parameters that a bound, an index or a condition uses
    valid: isl.Set  # the sizes for which the C is defined
    real: str  # the floating type that becomes `value_t`

    @property
    def parameters(self) -> list[Variable]:
        return [each for each in self.variables.values() if each.is_parameter]

    def unused_name(self, name: str) -> str:
        return self.unused_name(f"{name}x") if name in self.variables else name

    def new_variable(self, like: Variable, suffix: str) -> Variable:
        name = self.unused_name(f"{like.name}_{suffix}")
        self.variables[name] = Variable(name, name, like.type, like.line)
        return self.variables[name]
