"""The kernel for a stencil in a loop over time, which takes several steps in each launch.

A block loads a window of the arrays into shared memory, and stores the middle that is still right after those steps.
Other blocks read the same cells meanwhile, so the cells whose values last from step to step go to a second array and
back, in two launches.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import islpy as isl

from autotune_lib.generators.expressions import (
    CONSTANT,
    FLOATING,
    Access,
    Apply,
    Expression,
    Name,
    applied,
    linear,
    parts_of,
    product,
    whole,
)
from autotune_lib.generators.nests.dependences import are_aligned, before, dependences
from autotune_lib.generators.nests.kernels.loops import braced
from autotune_lib.generators.nests.kernels.writer import Launch, Repeat, Writer, at_point, coordinates, in_tile
from autotune_lib.generators.nests.model import Statement
from autotune_lib.generators.nests.parts import HostLoop, Kernel, Part, free, has_few
from autotune_lib.generators.nests.sets import (
    DIM,
    TRUE,
    Range,
    as_parameters,
    parameters_where,
    range_of,
    union,
    without,
)
from autotune_lib.generators.nests.storage import BYTES, Storage

_EDGE = 4  # a statement for no more rows or columns than this is taken to be one for an edge
_MOST_REACH, _MOST_BYTES = 6, 32  # the cells that a step's window shrinks by, and the bytes of one cell in all arrays


class Stencil(NamedTuple):
    loop: HostLoop
    phases: list[list[Statement]]  # with a barrier after each
    reach: list[tuple[int, int]]  # for each dimension, how far a step reads before and after a cell

    @property
    def statements(self) -> list[Statement]:
        return [each for phase in self.phases for each in phase]

    @property
    def arrays(self) -> dict[str, str]:
        return {each.target.array: each.target.type for each in self.statements}


def stencil_of(loop: HostLoop, storage: Storage) -> Stencil | None:
    """None unless every step updates the same cells, of arrays with one or two sides, from their neighbours."""
    parts = [part for each in loop.body if isinstance(each, Kernel) for part in each.parts]
    if not all(isinstance(each, Kernel) for each in loop.body) or any(
        each.summed or each.serial_depth for each in parts
    ):
        return None
    statements = [each for part in parts for each in sorted(part.points, key=lambda each: each.places)]
    arrays, ranks = (
        {each.target.array: each.target.type for each in statements},
        {len(each.target.operands) for each in statements},
    )
    if ranks not in ({1}, {2}) or not all(len(storage.sides.get(each, ())) in ranks for each in arrays):
        return None
    if sum(map(BYTES.__getitem__, arrays.values())) > _MOST_BYTES or not all(
        _is_steady(each, loop) for each in statements
    ):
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
    return Stencil(loop, phases, reach) if max(map(sum, reach)) <= _MOST_REACH else None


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
    """The cells that are only read, those whose values last into the next step, and those that a step writes first."""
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


def _parameters(writer: Writer, stencil: Stencil) -> tuple[list[str], str, list[Expression]]:
    """Adds the parameters. Returns the sides of a window, the steps of a launch, and the sides of a window's middle."""
    shrinks, cell_bytes = [sum(each) for each in stencil.reach], sum(map(BYTES.__getitem__, stencil.arrays.values()))
    if len(shrinks) == 1:
        tiles = [writer.parameter("tile_j", [32, 256, 512, 1024], 256)]
        steps = writer.parameter("steps", [1, 4, 16, 32, 64, 128], 32 if shrinks[0] <= 4 else 16)
        writer.term("threads", applied("min", tiles[0], 512))
    else:
        tiles = [
            writer.parameter("tile_i", [32, 48, 64, 96], 64 if cell_bytes <= 16 else 32),
            writer.parameter("tile_j", [32, 64, 128], 64),
        ]
        steps = writer.parameter(
            "steps",
            [1, 2, 3, 4, 6, 8],
            max(each for each in (1, 2, 3, 4) if each * max(shrinks) <= (16 if cell_bytes <= 16 else 8)),
        )
        writer.term("threads", applied("*", tiles[1], applied("?:", applied(">=", tiles[0], 64), 8, 4)))
    middles = [applied("-", tile, applied("*", shrink, steps)) for tile, shrink in zip(tiles, shrinks, strict=True)]
    writer.generated.restrictions.append(applied("&&", *(applied(">=", each, 1) for each in middles)))
    is_lean = applied("<=", product([*map(Name, tiles)]), applied("*", 2 + len(tiles) % 2 * 2, product(middles)))
    is_deep = applied(">=", applied("*", 4 * max(1, *shrinks) * 2, steps), applied("min", *tiles))
    writer.generated.worth_trying.append(applied("&&", is_lean, is_deep))
    return tiles, steps, middles


def _core(stencil: Stencil) -> isl.Set:
    """The cells that every statement writes, apart from those for an edge. A window among these needs no tests."""
    cells = [without(each.written.range(), [stencil.loop.counter]) for each in stencil.statements]
    found = union(cells)
    for own in cells:
        lines = [own.project_out(DIM, 1 - dim, 1) for dim in (0, 1)] if own.dim(DIM) == 2 else [own]
        found = found - own if any(has_few(each, _EDGE) for each in lines) else found & own
    return found.coalesce()


def _work(writer: Writer, stencil: Stencil, known: isl.Set, is_stored: str) -> list[str]:
    """Loads a window whose cells are `known` to be among these, takes the steps, and stores its middle."""
    counter, names = stencil.loop.counter, coordinates(len(stencil.reach))
    each_cell = f"window.each([&](int cell, {', '.join(['int', *(f'int {each}' for each in names)][-2:])})"

    def element(access: Access) -> str:
        if access.array not in stencil.arrays:
            return writer.element(access)
        *rows, column = (applied("-", *pair) for pair in zip(access.operands, names, strict=True))
        cell = reduce(
            partial(applied, "+"), [column, *(applied("*", each, "window.pitch") for each in rows)], whole("cell")
        )
        return f"{access.array}_window[{writer.c(cell)}]"

    def only_for(cells: isl.Set, line: str) -> list[str]:
        test = writer.test(wanted := as_parameters(cells, names), known)
        return [] if (wanted & known).is_empty() else [line if test == TRUE else f"if ({writer.c(test)}) {line}"]

    loads, stores, steps = [], [], []
    for array, kind in stencil.arrays.items():
        (constant, lasting, passing), own = _kinds_of_cell(stencil, array), f"{array}_window[cell]"
        at = writer.c(writer.storage.offset(Access(array, tuple(map(Name, names)), kind)))
        loads += [*only_for(lasting, f"{own} = {array}_from[{at}];"), *only_for(constant, f"{own} = {array}[{at}];")]
        stores += [
            *only_for(lasting, f"{array}_to[{at}] = {own};"),
            *only_for(passing, f"if (is_final) {array}[{at}] = {own};"),
        ]
    in_time = known & parameters_where(range_of(stencil.loop.values).holds(counter))
    for phase in stencil.phases:
        body = writer.body([at_point(each, each.target.operands, names) for each in phase], in_time, element)
        steps += [*braced(each_cell, body, "});"), "__syncthreads();"]
    return [
        *braced(each_cell, loads, "});"),
        "__syncthreads();",
        *braced(f"for (int {counter} = first_step; {counter} <= last_step; {counter}++)", steps),
        *braced(each_cell, braced(f"if ({is_stored})", stores), "});"),
    ]


def _lines(writer: Writer, stencil: Stencil, ranges: Sequence[Range], margins: Sequence[int]) -> list[str]:
    names, sides = coordinates(len(ranges)), ["tile_i", "tile_j"][-len(ranges) :]
    middles = [f"({side} - {sum(reach)} * steps)" for side, reach in zip(sides, stencil.reach, strict=True)]
    corner = writer.tile_corner([f"{each}_stored" for each in names], ranges, middles)[0]
    lines, start = ["extern __shared__ float4 shared[];", "unsigned block = blockIdx.x;", *corner], "shared"
    for name, side, (ahead, _) in zip(names, sides, stencil.reach, strict=True):
        lines.append(
            f"const int first_{name} = first_{name}_stored - {ahead} * steps, last_{name} = first_{name} + {side} - 1;"
        )
    corners = ", ".join(["0", *(f"first_{each}" for each in names)][-2:])
    lines.append(
        f"const Window<{', '.join(['1', *sides][-2:])}, threads, {margins[0]}, {margins[1]}> window{{{corners}}};"
    )
    for array, kind in sorted(stencil.arrays.items(), key=lambda item: (-BYTES[item[1]], item[1] == writer.nest.real)):
        lines.append(f"{writer.type(kind)}* const {array}_window = ({writer.type(kind)}*)({start});")
        start = f"{array}_window + window.size"
    core, anywhere = as_parameters(_core(stencil), names), parameters_where()
    is_sized = parameters_where(*(applied("<", f"first_{each}", f"last_{each}") for each in names))
    meets_an_edge = writer.c(writer.test(without(in_tile(names) - core, names), is_sized))
    is_stored = " && ".join(
        f"unsigned({name} - first_{name}_stored) < {middle}" for name, middle in zip(names, middles, strict=True)
    )
    careful, quick = (_work(writer, stencil, known, is_stored) for known in (anywhere, core))
    return [*lines, *braced(f"if ({meets_an_edge})", careful)[:-1], *braced("} else", quick)]


def stencil_launches(writer: Writer, stencil: Stencil) -> Repeat:
    counter, storage, generated = stencil.loop.counter, writer.storage, writer.generated
    tiles, steps, middles = _parameters(writer, stencil)
    box = without(union(each.written.range() for each in stencil.statements), [counter])
    ranges, margins = [range_of(box, dim) for dim in range(len(tiles))], [0, *map(max, stencil.reach)][-2:]
    lasting = [each for each in stencil.arrays if not _kinds_of_cell(stencil, each)[1].is_empty()]
    generated.workspace |= {f"{each}_next": storage.size_bytes(each) for each in lasting}
    generated.headers.add("nests/window.cuh")
    more = [
        f"{const}{writer.type(stencil.arrays[each])}* {each}_{end}"
        for each in lasting
        for const, end in (("const ", "from"), ("", "to"))
    ]
    more += ["int first_step", "int last_step", "int is_final"]
    blocks = product([applied("ceil_div", each.count, middle) for each, middle in zip(ranges, middles, strict=True)])
    launch = writer.launch(_lines(writer, stencil, ranges, margins), "threads", "threads", blocks, more)

    padded = [applied("+", tile, 2 * margin) for tile, margin in zip(tiles, margins[-len(tiles) :], strict=True)]
    launch.shared_bytes = product(
        [reduce(partial(applied, "+"), map(storage.item_bytes, stencil.arrays.values())), *padded]
    )
    generated.restrictions.append(applied("<=", launch.shared_bytes, "max_shared_bytes"))
    if len(free(widest := max(stencil.statements, key=lambda each: len(each.reads)))) == len(tiles):
        launch.nest = writer.loop_nest(Part({widest.whole: free(widest)}), tiles)
    times, turns = range_of(stencil.loop.values), list[Launch | Repeat]()
    for turn in (0, 1):
        first = applied("+", counter, applied("*", turn, steps))
        last = applied("min", applied("-", applied("+", first, steps), 1), times.last)
        is_final = applied("&&", applied("<=", first, last), applied("==", last, times.last))
        arrays = [Name(each) for array in lasting for each in (array, f"{array}_next")[:: -1 if turn else 1]]
        turns.append(replace(launch, arguments=[*launch.arguments, *arrays, first, last, is_final]))
    return Repeat(counter, times, applied("*", 2, steps), turns)
