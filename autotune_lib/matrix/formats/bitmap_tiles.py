"""BSMR's dense tiles as bitmaps with compact positions, and its remainder. `cuda/tiles.cuh` describes the layout."""

import dataclasses
from typing import NamedTuple

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, array_module, count_each, owners, starts_of
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.row_order import row_order
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable
from autotune_lib.matrix.tiling import SIDE, Tiling, dense_share, tile_density, tiling_of

MIN_SHARE, MIN_DENSITY = 0.15, 0.1
_WORDS, _LANES = 8, 32


class _Tiled(NamedTuple):
    stored: Stored
    panel_starts: Array
    entries: Array  # the stored entries, in the format's order
    rest_places: Array  # for each entry of the remainder, that of its row


def _bits(tiling: Tiling) -> Array:
    """For each entry in a tile, its bit among those of all bitmaps."""
    tile, column, row = tiling.cells // SIDE, tiling.cells % SIDE, tiling.places % SIDE
    word, lane = column // 8 * 4 + row // 8 * 2 + column % 2, row % 8 * 4 + column % 8 // 2
    return (tile * _WORDS + word) * _LANES + lane


def _tiled(matrix: Csr, similarity: int, density: int) -> _Tiled:
    """Both are percentages. A similarity of 0 keeps the rows' order, and a density above 100 makes no tile."""
    xp, rows = matrix.xp, matrix.shape[0]
    if not matrix.nnz:
        raise Unsuitable("there is no entry to tile")
    order, reorder_us = row_order(matrix, similarity)
    tiling = tiling_of(matrix, order, density / 100)
    if density <= 100 and (dense_share(tiling) < MIN_SHARE or tile_density(tiling) < MIN_DENSITY):
        raise Unsuitable(
            f"tiles would hold {dense_share(tiling):.0%} of the entries, and be {tile_density(tiling):.0%} full"
        )

    tiles, bits, is_dense = len(tiling.columns), _bits(tiling), tiling.cells >= 0
    entries = xp.argsort(xp.where(is_dense, bits, tiles * SIDE**2 + tiling.places), kind="stable")
    dense_entries = int(is_dense.sum())
    bits = bits[entries[:dense_entries]]
    panel_rows = xp.full((len(tiling.panel_starts) - 1) * SIDE, -1, "int32")
    panel_rows[:rows] = order
    arrays = {
        "panel_rows": panel_rows,
        "tile_columns": tiling.columns,
        "bitmaps": count_each(bits // _LANES, tiles * _WORDS, (1 << bits % _LANES).astype("float64")).astype("uint32"),
        "tile_starts": xp.searchsorted(bits, xp.arange(tiles + 1) * SIDE**2).astype("int32"),
        "positions": (entries if matrix.order is None else matrix.order[entries]).astype("int32"),
    }
    stored = Stored(arrays, {"entries": matrix.nnz, "dense_entries": dense_entries}, reorder_us=reorder_us)
    return _Tiled(stored, tiling.panel_starts, entries, tiling.places[entries[dense_entries:]])


def _tasks(panel_starts: Array, pieces: Array) -> list[Array]:
    """Each piece's panel, first tile, end tile and number. A panel's tiles are shared evenly."""
    starts = starts_of(pieces)
    if int(starts[-1]) > MAX_SIZE // 2:
        raise Unsuitable("there are too many pieces of panels")
    panel = owners(starts)
    piece, first = array_module(panel).arange(len(panel)) - starts[panel], panel_starts[panel]
    tiles = panel_starts[panel + 1] - first
    return [panel, first + tiles * piece // pieces[panel], first + tiles * (piece + 1) // pieces[panel], piece]


def _with(stored: Stored, arrays: dict[str, Array], sizes: dict[str, int]) -> Stored:
    return dataclasses.replace(stored, arrays=stored.arrays | arrays, sizes=stored.sizes | sizes)


def _for_scores(matrix: Csr, dtype: str, similarity: int, density: int, piece_tiles: int) -> Stored:
    xp, (stored, panel_starts, entries, rest_places) = matrix.xp, _tiled(matrix, similarity, density)
    pieces = (panel_starts[1:] - panel_starts[:-1] + piece_tiles - 1) // piece_tiles
    tasks = xp.stack(_tasks(panel_starts, pieces), axis=1).astype("int32")
    rest = entries[stored.sizes["dense_entries"] :]
    pairs = xp.stack([stored.arrays["panel_rows"][rest_places], matrix.indices[rest]], axis=1).astype("int32")
    return _with(stored, {"tasks": tasks, "rest_pairs": pairs}, {"task_count": len(tasks)})


def _for_sums(matrix: Csr, dtype: str, similarity: int, density: int, piece_steps: int) -> Stored:
    """A step is a tile, or an entry from each row's remainder."""
    xp, (stored, panel_starts, entries, rest_places) = matrix.xp, _tiled(matrix, similarity, density)
    dense_entries, lengths = stored.sizes["dense_entries"], count_each(rest_places, (len(panel_starts) - 1) * SIDE)
    steps = panel_starts[1:] - panel_starts[:-1] + lengths.reshape(-1, SIDE).max(axis=1)
    pieces = xp.maximum((steps + piece_steps - 1) // piece_steps, 1)
    slots, tasks = starts_of(pieces * (pieces > 1)), _tasks(panel_starts, pieces)
    panel = tasks[0]
    arrays = {
        "tasks": xp.stack([*tasks, pieces[panel], slots[panel], 0 * panel, 0 * panel], axis=1).astype("int32"),
        "tile_values": xp.zeros(0, "uint8") if matrix.values is None else matrix.values_as(dtype)[entries],
        "rest_starts": (dense_entries + starts_of(lengths)).astype("int32"),
        "rest_columns": matrix.indices[entries[dense_entries:]].astype("int32"),
    }
    return _with(stored, arrays, {"task_count": len(panel), "split_tasks": int(slots[-1])})


_SIZES = ("entries", "dense_entries", "task_count")
_BUFFERS = ("tasks", "panel_rows", "tile_columns", "bitmaps", "tile_starts", "positions")
SCORES = Format(_for_scores, ("similarity", "density", "piece_tiles"), _SIZES, (*_BUFFERS, "rest_pairs"))
SUMS = Format(
    _for_sums,
    settings=("similarity", "density", "piece_steps"),
    sizes=(*_SIZES, "split_tasks"),
    buffers=(*_BUFFERS, "tile_values", "rest_starts", "rest_columns", *CSR_BUFFERS),
)
