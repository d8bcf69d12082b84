"""BSMR's split of a matrix into dense tiles and a remainder, for a given row order.

Rows are cut into panels. A panel's columns are ranked by their entries, and each run of them is a tile.
"""

import math
from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr, count_each, inverse_of, run_starts, starts_of

SIDE = 16  # a tile's rows, and its columns
USUAL_DENSITY = 0.3


class Tiling(NamedTuple):
    panel_starts: Array  # each panel's first dense tile
    columns: Array  # [dense tiles, SIDE]. A place that no entry uses repeats the tile's first column
    places: Array  # for each entry, the position of its row in the order
    cells: Array  # for each entry, SIDE * its tile + its column's place there, or -1 in the remainder


def tiling_of(matrix: Csr, order: Array, density: float) -> Tiling:
    """A tile is dense if at least `density` of it is filled. A repeated entry goes to the remainder."""
    xp, panels = matrix.xp, -(-matrix.shape[0] // SIDE)
    places = inverse_of(order)[matrix.entry_rows()]
    if not matrix.nnz or density > 1:
        return Tiling(
            xp.zeros(panels + 1, "int64"), xp.zeros((0, SIDE), "int32"), places, xp.full(matrix.nnz, -1, "int64")
        )

    keys = (places // SIDE * matrix.shape[1] + matrix.indices) * SIDE + places % SIDE
    entries = xp.argsort(keys, kind="stable")
    entries = entries[run_starts(keys[entries])]
    is_new = run_starts(keys[entries] // SIDE)
    pair_of_entry, pairs = xp.cumsum(is_new) - 1, keys[entries[is_new]] // SIDE  # a pair is a panel and a column
    # CuPy's bincount needs memory for every bin in every block, which is too much for this many.
    panel, counts = pairs // matrix.shape[1], xp.diff(xp.searchsorted(pair_of_entry, xp.arange(len(pairs) + 1)))

    widths = count_each(panel, panels)
    first_pair = starts_of(widths)[panel]
    rank = inverse_of(xp.argsort(panel * (SIDE + 1) + SIDE - counts, kind="stable"))
    tile_starts = starts_of((widths + SIDE - 1) // SIDE)
    tile = tile_starts[panel] + (rank - first_pair) // SIDE
    is_dense = count_each(tile, int(tile_starts[-1]), counts.astype("float64")) >= math.ceil(density * SIDE**2)

    # The chosen columns go back into rising order, so that a row's entries in a tile lie near each other.
    panel_starts, is_chosen = starts_of(is_dense)[tile_starts], is_dense[tile]
    chosen_before = starts_of(is_chosen)
    cell = xp.where(is_chosen, SIDE * panel_starts[panel] + chosen_before[:-1] - chosen_before[first_pair], -1)
    columns = xp.full((int(panel_starts[-1]), SIDE), -1, "int32")
    columns.reshape(-1)[cell[is_chosen]] = pairs[is_chosen] % matrix.shape[1]
    cells = xp.full(matrix.nnz, -1, "int64")
    cells[entries] = cell[pair_of_entry]
    return Tiling(panel_starts, xp.where(columns < 0, columns[:, :1], columns), places, cells)


def dense_share(tiling: Tiling) -> float:
    """The share of the entries that lie in dense tiles."""
    return int((tiling.cells >= 0).sum()) / max(1, len(tiling.cells))


def tile_density(tiling: Tiling) -> float:
    """How full the dense tiles are."""
    return int((tiling.cells >= 0).sum()) / max(1, len(tiling.columns) * SIDE**2)
