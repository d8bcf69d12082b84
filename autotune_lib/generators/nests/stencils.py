"""Recognises a stencil in a loop over time, whose steps a block can take in a window of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import islpy as isl

from autotune_lib.generators.expressions import BYTES, CONSTANT, FLOATING, Apply, linear, parts_of
from autotune_lib.generators.nests.dependences import are_aligned, before, dependences
from autotune_lib.generators.nests.model import Statement
from autotune_lib.generators.nests.parts import HostLoop, Kernel, has_few
from autotune_lib.generators.nests.sets import DIM, along, parameters_where, range_of, union, without
from autotune_lib.generators.nests.storage import Storage

_EDGE = 4  # a statement for no more rows or columns than this is taken to be one for an edge
_MOST_REACH, _MOST_BYTES = 6, 32  # the cells that a step's window shrinks by, and the bytes of one cell in all arrays


@dataclass(frozen=True)
class Stencil:
    loop: HostLoop
    phases: list[list[Statement]]  # with a barrier after each
    reach: list[tuple[int, int]]  # for each dimension, how far a step reads before and after a cell
    margins: list[int]  # and how far one statement does, in either direction

    @property
    def statements(self) -> list[Statement]:
        return [each for phase in self.phases for each in phase]

    @property
    def arrays(self) -> dict[str, str]:
        return {each.target.array: each.target.type for each in self.statements}

    @cached_property
    def cells(self) -> dict[str, tuple[isl.Set, isl.Set, isl.Set]]:
        """For each array: the cells that are only read, that last into the next step, and that a step writes first."""
        return {each: _kinds_of_cell(self, each) for each in self.arrays}

    @property
    def cell_bytes(self) -> int:
        return sum(map(BYTES.__getitem__, self.arrays.values()))


def stencil_of(loop: HostLoop, storage: Storage) -> Stencil | None:
    """None unless every step updates the same cells, of arrays with one or two sides, from their neighbours."""
    parts = [part for each in loop.body if isinstance(each, Kernel) for part in each.parts]
    if not all(isinstance(each, Kernel) for each in loop.body) or any(
        each.summed or each.serial_depth for each in parts
    ):
        return None
    statements = [each for part in parts for each in sorted(part.points, key=lambda each: each.places)]
    arrays, ranks = {each.target.array for each in statements}, {len(each.target.operands) for each in statements}
    if ranks not in ({1}, {2}) or not all(len(storage.sides.get(each, ())) in ranks for each in arrays):
        return None
    if not all(_is_steady(each, loop) for each in statements):
        return None
    offsets = {}
    for statement in statements:
        for access in (each for each, _ in statement.reads if each.array in arrays):
            forms = [linear(Apply("-", pair)) for pair in zip(access.operands, statement.target.operands, strict=True)]
            if any(form is None or form.keys() - {CONSTANT} for form in forms):
                return None
            offsets[statement, access] = tuple(sum((form or {}).values()) for form in forms)
    if not (phases := _phases(statements)):
        return None
    reads = [[each for (statement, _), each in offsets.items() if statement in phase] for phase in phases]
    reach = [
        (
            sum(max([0, *(-each[dim] for each in own)]) for own in reads),
            sum(max([0, *(each[dim] for each in own)]) for own in reads),
        )
        for dim in range(*ranks)
    ]
    margins = [max((abs(each[dim]) for each in offsets.values()), default=0) for dim in range(*ranks)]
    stencil = Stencil(loop, phases, reach, margins)
    return stencil if max(map(sum, reach)) <= _MOST_REACH and stencil.cell_bytes <= _MOST_BYTES else None


def _is_steady(statement: Statement, loop: HostLoop) -> bool:
    """Whether it writes each of the same cells once in every step, and may also be run on values that are wrong."""
    cells = statement.written.range()
    divides = any(
        getattr(each, "operator", "") in ("/", "%") and each.type not in FLOATING for each in parts_of(statement.value)
    )
    steps = parameters_where(range_of(loop.values).holds(loop.counter))
    return (
        without(cells, [loop.counter]).intersect_params(steps) <= cells
        and statement.written.is_injective()
        and not divides
    )


def _phases(statements: Sequence[Statement]) -> list[list[Statement]] | None:
    phases: list[list[Statement]] = [[]]
    for place, statement in enumerate(statements):
        if any(dependences(statement, each) is not None for each in statements[: place + 1]):
            return None
        if not all(
            are_aligned(each, each.target.operands, statement, statement.target.operands) for each in phases[-1]
        ):
            phases.append([])
        phases[-1].append(statement)
    return phases


def _kinds_of_cell(stencil: Stencil, array: str) -> tuple[isl.Set, isl.Set, isl.Set]:
    writers = [each for each in stencil.statements if each.target.array == array]
    written, older = union(each.written.range() for each in writers), []
    for reader in stencil.statements:
        for cells in (each for access, each in reader.all_reads if access.array == array):
            earlier = (
                before(each, reader).reverse().intersect_domain(reader.domain).apply_range(each.written)
                for each in writers
            )
            older.append((cells - reduce(isl.Map.union, earlier)).range())
    needed = without(union([written - written, *older]), [stencil.loop.counter])
    written = without(written, [stencil.loop.counter])
    return (needed - written).coalesce(), (needed & written).coalesce(), (written - needed).coalesce()


def core_of(stencil: Stencil) -> isl.Set:
    """The cells that every statement writes, apart from those for an edge. A window among these needs no tests."""
    cells = [without(each.written.range(), [stencil.loop.counter]) for each in stencil.statements]
    found = union(cells)
    for own in cells:
        is_edge = any(has_few(along(own, dim), _EDGE) for dim in range(own.dim(DIM)))
        found = found - own if is_edge else found & own
    return found.coalesce()
