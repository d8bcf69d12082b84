"""The kernel for a stencil in a loop over time, which takes several steps in each launch.

A block loads a window of the arrays into shared memory, and stores the middle that is still right after those steps.
Other blocks read the same cells meanwhile, so the cells whose values last from step to step go to a second array and
back, in two launches.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

import islpy as isl

from autotune_lib.generators.expressions import BYTES, Access, Apply, Expression, Name, applied, braced, product, whole
from autotune_lib.generators.nests.kernels.writer import Launch, Repeat, Writer, at_point, coordinates, in_tile
from autotune_lib.generators.nests.parts import Part, free
from autotune_lib.generators.nests.sets import TRUE, Range, as_parameters, parameters_where, range_of, union, without
from autotune_lib.generators.nests.stencils import Stencil, core_of


def _parameters(writer: Writer, stencil: Stencil) -> tuple[list[str], str, list[Expression]]:
    """Adds the parameters. Returns the sides of a window, the steps of a launch, and the sides of a window's middle."""
    shrinks, is_narrow = [sum(each) for each in stencil.reach], stencil.cell_bytes <= 16
    if len(shrinks) == 1:
        tiles = [writer.parameter("tile_j", [32, 256, 512, 1024], 256)]
        steps = writer.parameter("steps", [1, 4, 16, 32, 64, 128], 32 if shrinks[0] <= 4 else 16)
        threads = applied("min", tiles[0], 512)
    else:
        tiles = [writer.parameter("tile_i", [32, 48, 64, 96], 64 if is_narrow else 32)]
        tiles.append(writer.parameter("tile_j", [32, 64, 128], 64))
        usual = max(each for each in (1, 2, 3, 4) if each * max(shrinks) <= (16 if is_narrow else 8))
        steps = writer.parameter("steps", [1, 2, 3, 4, 6, 8], usual)
        threads = applied("*", tiles[1], applied("?:", applied(">=", tiles[0], 64), 8, 4))
    writer.term("threads", threads)
    middles = [applied("-", tile, applied("*", shrink, steps)) for tile, shrink in zip(tiles, shrinks, strict=True)]
    writer.generated.restrictions.append(applied("&&", *(applied(">=", each, 1) for each in middles)))
    is_lean = applied("<=", product([*map(Name, tiles)]), applied("*", 2 if tiles[1:] else 4, product(middles)))
    is_deep = applied(">=", applied("*", 8 * max(1, *shrinks), steps), applied("min", *tiles))
    writer.generated.worth_trying.append(applied("&&", is_lean, is_deep))
    return tiles, steps, middles


class _Work:
    """The lines for a window whose cells are `known` to be among these."""

    def __init__(self, writer: Writer, stencil: Stencil, known: isl.Set, is_stored: str) -> None:
        self._writer, self._stencil, self._known, self._is_stored = writer, stencil, known, is_stored
        self._names = coordinates(len(stencil.reach))

    def lines(self) -> list[str]:
        loads = [f"{own} = {value};" for own, value in self._loads()]
        steps = [line for each in self._phases() for line in (*each, "__syncthreads();")]
        counter = self._stencil.loop.counter
        in_time = braced(f"for (int {counter} = first_step; {counter} <= last_step; {counter}++)", steps)
        return [*self._each_cell(loads), "__syncthreads();", *in_time, *self._stores()]

    def _each_cell(self, lines: Iterable[str]) -> list[str]:
        coordinates = ", ".join(["int", *(f"int {each}" for each in self._names)][-2:])
        return braced(f"window.each([&](int cell, {coordinates})", filter(None, lines), "});")

    def _only_for(self, cells: isl.Set, line: str) -> str:
        test = self._writer.test(wanted := as_parameters(cells, self._names), self._known)
        if (wanted & self._known).is_empty():
            return ""
        return line if test == TRUE else f"if ({self._writer.c(test)}) {line}"

    def _element(self, access: Access) -> str:
        if access.array not in self._stencil.arrays:
            return self._writer.element(access)
        *rows, column = (applied("-", *pair) for pair in zip(access.operands, self._names, strict=True))
        parts = [column, *(applied("*", each, "window.pitch") for each in rows)]
        cell = self._writer.c(reduce(partial(applied, "+"), parts, whole("cell")))
        return f"{access.array}_window[{cell}]"

    def _places(self) -> Iterator[tuple[str, str, str]]:
        """Each array, with a cell's element in the window and its offset in the whole."""
        for array, kind in self._stencil.arrays.items():
            cell = Access(array, tuple(map(Name, self._names)), kind)
            yield array, self._element(cell), self._writer.c(self._writer.storage.offset(cell))

    def _loads(self) -> Iterator[tuple[str, str]]:
        """A cell's element in each window, and its first value. With one load each, none waits for another."""
        writer = self._writer
        for array, own, at in self._places():
            constant, lasting, passing = (as_parameters(e, self._names) for e in self._stencil.cells[array])
            if (needed := (constant | lasting).coalesce() & self._known).is_empty():
                continue
            test, variable = writer.test(needed, self._known), writer.nest.variables[array]
            if test != TRUE and variable.is_parameter and not variable.is_flat and None not in variable.declared:
                # The whole array is there, and its bounds make a far shorter test.
                ranges = (Range(whole(0), applied("-", each, 1)) for each in variable.sides)
                needed = parameters_where(*map(Range.holds, ranges, self._names)) & self._known
                is_needless = [Apply("!", (writer.test(passing, needed),))] * (not passing.is_disjoint(needed))
                test = applied("&&", writer.test(needed, self._known), *is_needless)
            source = array if lasting.is_disjoint(needed) else f"{array}_from"
            if source != array and not needed <= lasting:
                source = f"({writer.c(writer.test(lasting, needed))} ? {source} : {array})"
            yield own, writer.or_zero(test, f"{source}[{at}]")

    def _phases(self) -> Iterator[list[str]]:
        loop = self._stencil.loop
        in_time = self._known & parameters_where(range_of(loop.values).holds(loop.counter))
        for phase in self._stencil.phases:
            statements = [at_point(each, each.target.operands, self._names) for each in phase]
            yield self._each_cell(self._writer.body(statements, in_time, self._element))

    def _stores(self) -> list[str]:
        lines = []
        for array, own, at in self._places():
            _, lasting, passing = self._stencil.cells[array]
            lines.append(self._only_for(lasting, f"{array}_to[{at}] = {own};"))
            lines.append(self._only_for(passing, f"if (is_final) {array}[{at}] = {own};"))
        return self._each_cell(braced(f"if ({self._is_stored})", filter(None, lines)))


def _lines(writer: Writer, stencil: Stencil, ranges: Sequence[Range]) -> list[str]:
    names, sides = coordinates(len(ranges)), ["tile_i", "tile_j"][-len(ranges) :]
    middles = [f"({side} - {sum(reach)} * steps)" for side, reach in zip(sides, stencil.reach, strict=True)]
    corner = writer.tile_corner([f"{each}_stored" for each in names], ranges, middles)[0]
    lines, start = ["extern __shared__ float4 shared[];", "unsigned block = blockIdx.x;", *corner], "shared"
    for name, side, (ahead, _) in zip(names, sides, stencil.reach, strict=True):
        first = f"first_{name}"
        lines.append(f"const int {first} = {first}_stored - {ahead} * steps, last_{name} = {first} + {side} - 1;")
    corners = ", ".join(["0", *(f"first_{each}" for each in names)][-2:])
    shape = [*["1", *sides][-2:], "threads", *map(str, [0, *stencil.margins][-2:])]
    lines.append(f"const Window<{', '.join(shape)}> window{{{corners}}};")
    for array, kind in sorted(stencil.arrays.items(), key=lambda item: (-BYTES[item[1]], item[1] == writer.nest.real)):
        lines.append(f"{writer.type(kind)}* const {array}_window = ({writer.type(kind)}*)({start});")
        start = f"{array}_window + window.size"
    core, anywhere = as_parameters(core_of(stencil), names), parameters_where()
    is_sized = parameters_where(*(applied("<", f"first_{each}", f"last_{each}") for each in names))
    meets_an_edge = writer.c(writer.test(without(in_tile(names) - core, names), is_sized))
    is_stored = " && ".join(
        f"unsigned({name} - first_{name}_stored) < {middle}" for name, middle in zip(names, middles, strict=True)
    )
    careful, quick = (_Work(writer, stencil, known, is_stored).lines() for known in (anywhere, core))
    return [*lines, *braced(f"if ({meets_an_edge})", careful)[:-1], *braced("} else", quick)]


def stencil_launches(writer: Writer, stencil: Stencil) -> Repeat:
    counter, storage, generated = stencil.loop.counter, writer.storage, writer.generated
    tiles, steps, middles = _parameters(writer, stencil)
    box = without(union(each.written.range() for each in stencil.statements), [counter])
    ranges = [range_of(box, dim) for dim in range(len(tiles))]
    lasting = [each for each in stencil.arrays if not stencil.cells[each][1].is_empty()]
    generated.workspace |= {f"{each}_next": storage.size_bytes(each) for each in lasting}
    generated.headers.add("nests/window.cuh")
    more = [
        f"{const}{writer.type(stencil.arrays[each])}* {each}_{end}"
        for each in lasting
        for const, end in (("const ", "from"), ("", "to"))
    ]
    more += ["int first_step", "int last_step", "int is_final"]
    blocks = product([applied("ceil_div", each.count, middle) for each, middle in zip(ranges, middles, strict=True)])
    launch = writer.launch(_lines(writer, stencil, ranges), "threads", "threads", blocks, more)

    padded = (applied("+", tile, 2 * margin) for tile, margin in zip(tiles, stencil.margins, strict=True))
    cell_bytes = reduce(partial(applied, "+"), map(storage.item_bytes, stencil.arrays.values()))
    launch.shared_bytes = product([cell_bytes, *padded])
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
