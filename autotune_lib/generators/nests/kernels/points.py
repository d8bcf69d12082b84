"""The kernel with a thread for each point, which runs the loops that are left in their order in C."""

from autotune_lib.generators.expressions import Expression, applied, braced, product, whole
from autotune_lib.generators.nests.kernels.writer import Launch, Writer, at_point, coordinates
from autotune_lib.generators.nests.parts import Kernel, Part
from autotune_lib.generators.nests.sets import range_of

_MANY_POINTS = 2**20  # from here on a thread takes several


def points_launch(writer: Writer, kernel: Kernel) -> Launch:
    widest = max(kernel.parts, key=lambda each: each.dimensions)
    tiles = _tiles(writer, widest)
    lines, blocks = ["unsigned block = blockIdx.x;"] * bool(widest.dimensions or kernel.parts[1:]), whole(0)
    for part in kernel.parts:
        own, count = _part(writer, part, len(tiles) > 1)
        if part is kernel.parts[-1]:
            lines += own
        else:
            lines += [*braced(f"if (block < {writer.c(count)})", [*own, "return;"]), f"block -= {writer.c(count)};"]
        blocks = count if part is kernel.parts[0] else applied("+", blocks, count)
    if kernel.parts[1:]:  # the last part may have no block, while the launch has at least one
        lines.insert(1, f"if (block >= {writer.c(blocks)}) return;")
    launch = writer.launch(lines, "threads", "threads", blocks)
    launch.nest = writer.loop_nest(widest, tiles) if tiles else None
    return launch


def _tiles(writer: Writer, widest: Part) -> list[str]:
    """Adds the parameters, and returns those that are the sides of a tile."""
    if not widest.dimensions:
        writer.term("threads", whole(1))
        return []
    has_many = applied(">=", product(writer.extents(widest.point_set)), _MANY_POINTS)
    if widest.serial_depth:
        writer.parameter("unroll", [1, 4, 8, 16], 16)
    if widest.dimensions == 1:
        few = 32 if widest.serial_depth or writer.counters else 128
        return [writer.parameter("threads", [32, 64, 128, 256], applied("?:", has_many, 256, few))]
    tile_i = writer.parameter("tile_i", [1, 4, 8, 16, 32], 8)
    tile_j = writer.parameter("tile_j", [32, 64, 256], 32)
    writer.term("threads", applied("min", 256, size := applied("*", tile_i, tile_j)))
    writer.generated.worth_trying.append(
        applied("&&", applied(">=", size, 128), applied("<=", size, 256 if widest.serial_depth else 1024))
    )
    return [tile_i, tile_j]


def _part(writer: Writer, part: Part, has_tiles: bool) -> tuple[list[str], Expression]:
    """The part's lines, and the number of its blocks."""
    names, points = coordinates(part.dimensions), part.point_set
    ranges = [range_of(points, dim) for dim in range(part.dimensions)]
    tiles = ["tile_i", "tile_j"] if has_tiles and part.dimensions > 1 else ["threads"][: part.dimensions]
    lines, blocks = writer.tile_corner(names, ranges, tiles)
    body = writer.body(
        [at_point(*pair, names) for pair in part.points.items()], writer.known_of_tile(names, ranges, len(tiles))
    )
    if len(tiles) == 2:
        i, j = names[-2:]
        call = f"for_tile<tile_i, tile_j, threads>(first_{i}, first_{j}, [&](int {i}, int {j})"
        return [*lines, *braced(call, body, "});")], blocks
    if tiles:
        return [*lines, f"const int {names[-1]} = first_{names[-1]} + threadIdx.x;", *body], blocks
    return braced("if (threadIdx.x == 0)", body), blocks
