"""BSMR's dense tiles with a 16-bit cell for each entry, and its remainder. `sddmm_tiles.cu` has the layout."""

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats.panel_pieces import cut, panels_of, positions_of
from autotune_lib.matrix.formats.stored import Format, Stored
from autotune_lib.matrix.tiling import SIDE

_PADDING = 8  # of a row of cells in shared memory


def build(matrix: Csr, dtype: str, similarity: int, density: int, piece_tiles: int) -> Stored:
    xp, (tiling, panel_rows, reorder_us) = matrix.xp, panels_of(matrix, similarity, density)
    pieces = cut(tiling.panel_starts, (xp.diff(tiling.panel_starts) + piece_tiles - 1) // piece_tiles)
    count, is_dense = len(pieces.panel), tiling.cells >= 0
    tasks = xp.where(is_dense, xp.searchsorted(pieces.end_tile, tiling.cells // SIDE, side="right"), count)
    entries = xp.argsort(xp.where(is_dense, tasks, count + tiling.places), kind="stable")
    tasks, dense_entries = tasks[entries], int(is_dense.sum())
    dense, rest = entries[:dense_entries], entries[dense_entries:]

    tiles = pieces.first_tile[:, None] + xp.arange(piece_tiles)
    exists = tiles < pieces.end_tile[:, None]
    cells = tiling.places[dense] % SIDE * (piece_tiles * SIDE + _PADDING) + tiling.cells[dense]
    arrays = {
        "task_rows": panel_rows[pieces.panel],
        "task_columns": xp.where(exists[:, :, None], tiling.columns[tiles * exists], -1).astype("int32"),
        "task_starts": xp.searchsorted(tasks, xp.arange(count + 1)).astype("int32"),
        "cells": (cells - SIDE * pieces.first_tile[tasks[:dense_entries]]).astype("uint16"),
        "positions": positions_of(matrix, entries),
        "rest_pairs": xp.stack([panel_rows.reshape(-1)[tiling.places[rest]], matrix.indices[rest]], axis=1),
    }
    sizes = {"entries": matrix.nnz, "dense_entries": dense_entries, "task_count": count}
    return Stored(arrays, sizes, reorder_us=reorder_us)


FORMAT = Format(
    build,
    settings=("similarity", "density", "piece_tiles"),
    sizes=("entries", "dense_entries", "task_count"),
    buffers=("task_rows", "task_columns", "task_starts", "cells", "positions", "rest_pairs"),
)
