"""CSR's entries cut into equal tiles, with the ends of rows marked in the column codes."""

from autotune_lib.matrix.csr import Array, Csr, array_module, count_each, starts_of
from autotune_lib.matrix.formats.stored import (
    WARP,
    Format,
    Stored,
    Unsuitable,
    places_of_values,
    split_row_workspace,
)


def build(matrix: Csr, dtype: str, items_per_lane: int, cached_columns: int, narrow_columns: int) -> Stored:
    xp, tile_size = matrix.xp, WARP * items_per_lane
    code_type, ends_row = ("uint16", 2**15) if narrow_columns else ("uint32", 2**31)
    if matrix.shape[1] + cached_columns >= ends_row:
        raise Unsuitable(f"{matrix.shape[1]:,} columns do not fit in {code_type} codes")

    def stored_at(position: Array) -> Array:
        """A lane's entries are consecutive in the matrix and a warp apart in memory."""
        within = position % tile_size
        return position - within + within % items_per_lane * WARP + within // items_per_lane

    starts = starts_of(xp.maximum(matrix.row_lengths(), 1))  # an empty row takes one slot, to be written like any
    tile_count = -(-int(starts[-1]) // tile_size)
    positions = stored_at(xp.arange(matrix.nnz) + (starts - matrix.indptr)[matrix.entry_rows()])
    popular, entry_codes = _column_codes(matrix, cached_columns)
    codes = xp.zeros(tile_count * tile_size, "int64")
    codes[positions] = entry_codes
    codes[stored_at(starts[1:] - 1)] += ends_row

    first_rows, shared_rows, pieces = _shared_rows(starts, tile_count, tile_size)
    arrays = {
        "codes": codes.astype(code_type),
        **places_of_values(matrix, positions, len(codes)),
        "first_rows": first_rows.astype("int32"),
        "shared_rows": shared_rows.astype("int32"),
        "popular_columns": popular.astype("int32"),
    }
    return Stored(arrays, {"tile_count": tile_count}, split_row_workspace(pieces), slot_count=len(codes))


def _column_codes(matrix: Csr, cached_columns: int) -> tuple[Array, Array]:
    """The columns to cache, filled up with column 0, and each entry's code."""
    xp, cols = matrix.xp, matrix.shape[1]
    popular = xp.zeros(cached_columns, "int64")
    if not cached_columns:
        return popular, matrix.indices.astype("int64") + 1
    if not cols:
        raise Unsuitable("there is no column to cache")
    chosen = xp.sort(xp.argsort(-count_each(matrix.indices, cols), kind="stable")[:cached_columns])
    popular[: len(chosen)] = chosen
    code_of_column = xp.arange(cols) + (cached_columns + 1)
    code_of_column[chosen] = xp.arange(len(chosen)) + 1
    return popular, code_of_column[matrix.indices]


def _shared_rows(starts: Array, tile_count: int, tile_size: int) -> tuple[Array, Array, int]:
    """Each tile's first row and its description of the rows it shares, and the number of shared pieces."""
    xp = array_module(starts)
    tiles = xp.arange(tile_count)
    head_row = xp.searchsorted(starts, tiles * tile_size, side="right") - 1
    tail_row = xp.searchsorted(starts, xp.minimum((tiles + 1) * tile_size, starts[-1]) - 1, side="right") - 1
    first_tile, last_tile = starts[:-1] // tile_size, (starts[1:] - 1) // tile_size
    pieces = last_tile - first_tile + 1
    has_head = (first_tile[head_row] < tiles).astype("int64")
    has_tail = ((first_tile[tail_row] == tiles) & (last_tile[tail_row] > tiles)).astype("int64")
    slots_before = starts_of(has_head + has_tail)
    head_slot = slots_before[:-1] + has_head - 1
    head_first_slot = head_slot - (tiles - first_tile[head_row])
    shared = xp.stack([head_first_slot, pieces[head_row] * has_head, head_slot, pieces[tail_row] * has_tail], axis=1)
    return head_row, shared, int(slots_before[-1])


FORMAT = Format(
    build,
    settings=("items_per_lane", "cached_columns", "narrow_columns"),
    sizes=("tile_count",),
    buffers=("codes", "values", "first_rows", "shared_rows", "popular_columns", "tickets", "slots"),
    values_in="values",
)
