"""Panels of rows with the list of columns that each uses. Entries stay in CSR order, with a slot for a column."""

from autotune_lib.matrix.csr import Array, Csr, count_each, owners, starts_of
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable

MIN_REUSE = 2
MIN_RUN_LENGTH = 4
_MAX_SLOTS = 2**16


def panel_columns(matrix: Csr, panel_rows: int, min_reuse: float) -> tuple[Array, Array, Array, Array]:
    """The panels' columns and where each panel's start, and each entry's row and its column's place in its panel."""
    xp, (rows, cols), entry_rows = matrix.xp, matrix.shape, matrix.entry_rows()
    if not matrix.nnz:
        raise Unsuitable("there is no column to reuse")
    entry_panels = entry_rows // panel_rows
    keys = entry_panels * cols + matrix.indices
    used = xp.unique(keys)
    if matrix.nnz < min_reuse * len(used):
        raise Unsuitable(f"a panel of {panel_rows} rows uses a column only {matrix.nnz / len(used):.1f} times")
    starts = xp.searchsorted(used, xp.arange(-(-rows // panel_rows) + 1) * cols)
    return (used % cols).astype("int32"), starts, entry_rows, xp.searchsorted(used, keys) - starts[entry_panels]


def _whole(matrix: Csr, dtype: str, panel_rows: int) -> Stored:
    columns, starts, _, slots = panel_columns(matrix, panel_rows, MIN_REUSE)
    most = int((starts[1:] - starts[:-1]).max())
    if most > _MAX_SLOTS:
        raise Unsuitable(f"a panel uses {most:,} columns")
    arrays = {"panel_starts": starts.astype("int32"), "panel_columns": columns, "slots": slots.astype("uint16")}
    sizes = {"rows": matrix.shape[0], "panel_rows": panel_rows, "panels": len(starts) - 1, "most_columns": most}
    return Stored(arrays, sizes)


def _tiled(matrix: Csr, dtype: str, panel_rows: int, tile_columns: int) -> Stored:
    """Each panel's columns are cut evenly into tiles. A run is a row's consecutive entries in one tile."""
    xp = matrix.xp
    columns, starts, entry_rows, places = panel_columns(matrix, panel_rows, MIN_REUSE)
    counts = starts[1:] - starts[:-1]
    tiles_in_panel = (counts + tile_columns - 1) // tile_columns
    breadth = (counts + tiles_in_panel - 1) // xp.maximum(tiles_in_panel, 1)
    first_tiles, entry_panels = starts_of(tiles_in_panel), entry_rows // panel_rows
    entry_tiles = first_tiles[entry_panels] + places // breadth[entry_panels]

    changes = xp.flatnonzero((entry_tiles[1:] != entry_tiles[:-1]) | (entry_rows[1:] != entry_rows[:-1])) + 1
    if matrix.nnz < MIN_RUN_LENGTH * (len(changes) + 1):
        raise Unsuitable("a row has too few consecutive entries in a tile")
    bounds = xp.concatenate([xp.zeros(1, "int64"), changes, xp.full(1, matrix.nnz, "int64")])
    begins, ends = bounds[:-1], bounds[1:]
    run_tiles = entry_tiles[begins]
    longest_first = xp.argsort((run_tiles << 31) - (ends - begins), kind="stable")
    runs = xp.stack([begins, ends, entry_rows[begins], run_tiles], axis=1)[longest_first]

    panels = owners(first_tiles)
    first_runs = starts_of(count_each(run_tiles, len(panels)))
    first_columns = starts[panels] + (xp.arange(len(panels)) - first_tiles[panels]) * breadth[panels]
    widths = xp.minimum(breadth[panels], starts[panels + 1] - first_columns)
    arrays = {
        "tiles": xp.stack([first_runs[:-1], first_runs[1:], first_columns, widths], axis=1).astype("int32"),
        "runs": runs.astype("int32"),
        "panel_columns": columns,
        "slots": (places % breadth[entry_panels]).astype("uint16"),
    }
    return Stored(arrays, {"tile_count": len(panels), "most_columns": int(widths.max())})


PANELS = Format(
    _whole,
    settings=("panel_rows",),
    sizes=("rows", "panel_rows", "panels", "most_columns"),
    buffers=("panel_starts", "panel_columns", "slots", *CSR_BUFFERS),
)
TILES = Format(
    _tiled,
    settings=("panel_rows", "tile_columns"),
    sizes=("tile_count", "most_columns"),
    buffers=("tiles", "runs", "panel_columns", "slots", *CSR_BUFFERS),
)
