"""What the two formats of BSMR's tiles share: a tiling that is worth having, and panels cut into pieces."""

from typing import NamedTuple

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, array_module, owners, starts_of
from autotune_lib.matrix.formats.row_order import row_order
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.matrix.tiling import SIDE, Tiling, dense_share, tile_density, tiling_of

MIN_SHARE, MIN_DENSITY = 0.15, 0.1


class Panels(NamedTuple):
    tiling: Tiling
    rows: Array  # [panels, SIDE], padded with -1
    reorder_us: float


class Pieces(NamedTuple):
    panel: Array
    first_tile: Array
    end_tile: Array
    number: Array  # within the panel


def panels_of(matrix: Csr, similarity: int, density: int) -> Panels:
    """Reorders and tiles the matrix. `similarity` and `density` are percentages.

    A similarity of 0 keeps the rows' order, and a density above 100 makes no tile.
    """
    if not matrix.nnz:
        raise Unsuitable("there is no entry to tile")
    order, reorder_us = row_order(matrix, similarity)
    tiling = tiling_of(matrix, order, density / 100)
    share, fill = dense_share(tiling), tile_density(tiling)
    if density <= 100 and (share < MIN_SHARE or fill < MIN_DENSITY):
        raise Unsuitable(f"tiles would hold {share:.0%} of the entries, and be {fill:.0%} full")
    rows = matrix.xp.full((len(tiling.panel_starts) - 1) * SIDE, -1, "int32")
    rows[: matrix.shape[0]] = order
    return Panels(tiling, rows.reshape(-1, SIDE), reorder_us)


def cut(panel_starts: Array, pieces: Array) -> Pieces:
    """Divides each panel's tiles evenly into the number of pieces that `pieces` gives for that panel."""
    starts = starts_of(pieces)
    if int(starts[-1]) > MAX_SIZE // 2:
        raise Unsuitable("there are too many pieces of panels")
    panel = owners(starts)
    number, first = array_module(panel).arange(len(panel)) - starts[panel], panel_starts[panel]
    tiles, count = panel_starts[panel + 1] - first, pieces[panel]
    return Pieces(panel, first + tiles * number // count, first + tiles * (number + 1) // count, number)


def positions_of(matrix: Csr, entries: Array) -> Array:
    return (entries if matrix.order is None else matrix.order[entries]).astype("int32")
