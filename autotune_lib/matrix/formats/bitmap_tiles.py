"""BSMR's dense tiles as bitmaps with compact values, and its remainder. `cuda/spmm/spmm_tiles.cu` has the layout."""

from autotune_lib.matrix.csr import Array, Csr, count_each, starts_of
from autotune_lib.matrix.formats.panel_pieces import cut, panels_of, positions_of
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.stored import Format, Stored
from autotune_lib.matrix.tiling import SIDE, Tiling

_WORDS, _LANES = 8, 32


def _bits(tiling: Tiling) -> Array:
    """For each entry in a tile, its bit among those of all bitmaps."""
    tile, column, row = tiling.cells // SIDE, tiling.cells % SIDE, tiling.places % SIDE
    word, lane = column // 8 * 4 + row // 8 * 2 + column % 2, row % 8 * 4 + column % 8 // 2
    return (tile * _WORDS + word) * _LANES + lane


def build(matrix: Csr, dtype: str, similarity: int, density: int, piece_steps: int) -> Stored:
    """Cuts each panel into pieces of about `piece_steps` steps. A step is a tile, or one remainder entry per row."""
    xp, (tiling, panel_rows, reorder_us) = matrix.xp, panels_of(matrix, similarity, density)
    tiles, bits, is_dense = len(tiling.columns), _bits(tiling), tiling.cells >= 0
    entries = xp.argsort(xp.where(is_dense, bits, tiles * SIDE**2 + tiling.places), kind="stable")
    dense_entries = int(is_dense.sum())
    bits, rest = bits[entries[:dense_entries]], entries[dense_entries:]

    lengths = count_each(tiling.places[rest], panel_rows.size)
    steps = xp.diff(tiling.panel_starts) + lengths.reshape(-1, SIDE).max(axis=1)
    counts = xp.maximum((steps + piece_steps - 1) // piece_steps, 1)
    slots, pieces = starts_of(counts * (counts > 1)), cut(tiling.panel_starts, counts)
    panel = pieces.panel
    arrays = {
        "tasks": xp.stack([*pieces, counts[panel], slots[panel], 0 * panel, 0 * panel], axis=1).astype("int32"),
        "panel_rows": panel_rows,
        "tile_columns": tiling.columns.reshape(tiles, 2, 4, 2).transpose(0, 2, 1, 3).copy(order="C"),
        "bitmaps": count_each(bits // _LANES, tiles * _WORDS, (1 << bits % _LANES).astype("float64")).astype("uint32"),
        "tile_starts": xp.searchsorted(bits, xp.arange(tiles + 1) * SIDE**2).astype("int32"),
        "positions": positions_of(matrix, entries),
        "tile_values": xp.zeros(0, "uint8") if matrix.values is None else matrix.values_as(dtype)[entries],
        "rest_starts": (dense_entries + starts_of(lengths)).astype("int32"),
        "rest_columns": matrix.indices[rest],
    }
    sizes = {"dense_entries": dense_entries, "task_count": len(panel), "split_tasks": int(slots[-1])}
    return Stored(arrays, sizes, reorder_us=reorder_us)


_TILES = ("tasks", "panel_rows", "tile_columns", "bitmaps", "tile_starts", "positions", "tile_values")
FORMAT = Format(
    build,
    settings=("similarity", "density", "piece_steps"),
    sizes=("dense_entries", "task_count", "split_tasks"),
    buffers=(*_TILES, "rest_starts", "rest_columns", *CSR_BUFFERS),
    holds_values=True,
)
