"""The kernel for a recurrence over two loops, such as an alignment of two strings.

A launch takes one diagonal of square tiles. In each tile a thread has a row, and is one step behind the thread above.
"""

from autotune_lib.generators.expressions import Name, applied, braced, whole
from autotune_lib.generators.nests.kernels.writer import Repeat, Writer, at_point, coordinates, in_tile
from autotune_lib.generators.nests.parts import HostLoop
from autotune_lib.generators.nests.sets import Range, as_parameters, range_of, union, without


def wavefront_launches(writer: Writer, loop: HostLoop) -> Repeat:
    tile, row, column, wave = map(writer.nest.unused_name, ("tile", "row", "column", "wave"))
    threads, names = writer.parameter(tile, [32, 64, 128], 32), coordinates(2)
    points = union(each.mapped_to(loop.axes).range() for each in loop.statements)
    ranges = [range_of(points, dim) for dim in range(2)]
    last_row, last_column = (applied("-", applied("ceil_div", each.count, tile), 1) for each in ranges)
    rows = Range(applied("max", 0, applied("-", loop.counter, last_column)), applied("min", loop.counter, last_row))
    lines = [f"const int {row} = {writer.c(rows.first)} + int(blockIdx.x), {column} = {loop.counter} - {row};"]
    for name, each, place in zip(names, ranges, (row, column), strict=True):
        first = writer.c(applied("+", each.first, applied("*", place, tile)))
        lines.append(f"const int first_{name} = {first}, last_{name} = first_{name} + {tile} - 1;")
    has_work = writer.test(without(as_parameters(points, names) & in_tile(names), names).remove_divs())
    body = writer.body([at_point(each, loop.axes, names) for each in loop.statements], writer.context)
    step = [
        f"const int p0 = first_p0 + int(threadIdx.x), p1 = first_p1 + {wave} - int(threadIdx.x);",
        *braced("if (first_p1 <= p1 && p1 <= last_p1)", body),
        "__syncthreads();",
    ]
    waves = braced(f"for (int {wave} = 0; {wave} < 2 * {tile} - 1; {wave}++)", step)
    lines += braced(f"if ({writer.c(has_work)})", waves)
    launch = writer.launch(lines, tile, Name(threads), rows.count, shares_results=True)
    return Repeat(
        loop.counter, Range(whole(0), writer.in_spec(applied("+", last_row, last_column))), whole(1), [launch]
    )
