"""Where each variable lives on the GPU: in a caller's array, in a workspace, or in a thread's register."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import BYTES, Access, Apply, Expression, Name, applied, product, whole
from autotune_lib.generators.nests.model import Nest, Statement, Variable
from autotune_lib.generators.nests.parts import HostLoop, Part, Step
from autotune_lib.generators.nests.sets import DIM, range_of, set_of, union


class Side(NamedTuple):
    dim: int  # the index that it takes
    origin: Expression
    length: Expression


class _Use(NamedTuple):
    loops: tuple[HostLoop, ...]
    part: Part
    statement: Statement
    cells: isl.Map


def _uses(steps: Sequence[Step], loops: tuple[HostLoop, ...] = ()) -> Iterator[tuple[str, _Use]]:
    for step in steps:
        if isinstance(step, HostLoop):
            yield from _uses(step.body, (*loops, step))
            continue
        for part in step.parts:
            for statement in part.points:
                yield from ((access.array, _Use(loops, part, statement, cells)) for access, cells in statement.accesses)


class Storage:
    def __init__(self, nest: Nest, steps: Sequence[Step]) -> None:
        self._nest, uses = nest, defaultdict[str, list[_Use]](list)
        for array, use in _uses(steps):
            uses[array].append(use)
        self.sides = {
            each.name: [Side(dim, whole(0), side) for dim, side in enumerate(each.sides)]
            for each in nest.parameters
            if each.sides
        }
        self.registers: set[str] = set()
        for variable in (nest.variables[name] for name in uses if name not in self.sides):
            if _fits_a_register(variable, uses[variable.name]):
                self.registers.add(variable.name)
            else:
                self.sides[variable.name] = self._workspace_sides(variable, uses[variable.name])

    def _workspace_sides(self, variable: Variable, uses: Sequence[_Use]) -> list[Side]:
        """A variable needs no copy for each iteration of a loop that the host runs."""
        whole_uses = (
            cells for each in self._nest.statements for access, cells in each.accesses if access.array == variable.name
        )
        cells = union(each.range() for each in whole_uses)
        counters = [each.counter for each in _loops_around(uses) if each.step == 1]
        ranges = (
            (dim, range_of(cells, dim))
            for dim in range(cells.dim(DIM))
            if dim >= variable.private_sides or not any(_is_counter(dim, counter, uses) for counter in counters)
        )
        return [Side(dim, each.first, each.count) for dim, each in ranges]

    def item_bytes(self, kind: str) -> Expression:
        return Name("value_bytes") if kind == self._nest.real else whole(BYTES[kind])

    def size_bytes(self, array: str) -> Expression:
        return product(
            [self.item_bytes(self._nest.variables[array].type), *(each.length for each in self.sides[array])]
        )

    def strides(self, array: str) -> dict[str, Expression]:
        """In 64 bits, by the names that `offset` uses."""
        lengths = [each.length for each in self.sides[array]]
        return {
            f"{array}_stride{place}": product(
                [Apply("cast", (lengths[place + 1],), "long long"), *lengths[place + 2 :]]
            )
            for place in range(len(lengths) - 1)
        }

    def offset(self, access: Access) -> Expression:
        indices = [applied("-", access.operands[each.dim], each.origin) for each in self.sides[access.array]]
        total = indices.pop() if indices else whole(0)
        for index, stride in reversed([*zip(indices, self.strides(access.array), strict=True)]):
            total = Apply("+", (Apply("*", (index, Name(stride))), total))
        return total


def _loops_around(uses: Sequence[_Use]) -> list[HostLoop]:
    return [each for each in uses[0].loops if all(any(each is loop for loop in use.loops) for use in uses)]


def _is_counter(dim: int, counter: str, uses: Sequence[_Use]) -> bool:
    names = [f"x{each}_" for each in range(uses[0].cells.range().dim(DIM))]
    lines = (set_of(applied("==", names[dim], applied("*", sign, counter)), names) for sign in (1, -1))
    return any(all(use.cells.range() <= line for use in uses) for line in lines)


def _fits_a_register(variable: Variable, uses: Sequence[_Use]) -> bool:
    """Whether it is a scalar whose every value stays within one thread of one launch."""
    if variable.declared or uses[0].cells.range().dim(DIM) != variable.private_sides:
        return False
    if any(use.part is not uses[0].part for use in uses):
        return False
    if any(each.axes for each in uses[0].loops) and any(len(u.statement.loops) > variable.private_sides for u in uses):
        return False
    counters = [each.counter for each in uses[0].loops if each.step == 1]
    return all(any(_is_counter(dim, each, uses) for dim in range(variable.private_sides)) for each in counters)
