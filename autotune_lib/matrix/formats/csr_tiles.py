"""CSR's entries cut into equal tiles, with the ends of rows marked in the column codes."""

from autotune_lib.matrix.csr import Array, Csr, array_module, inverse_of, owners, starts_of
from autotune_lib.matrix.formats.much_used import much_used
from autotune_lib.matrix.formats.stored import (
    WARP,
    CommunityOrder,
    Format,
    Stored,
    Unsuitable,
    places_of_values,
    split_row_workspace,
)


def _tiles(
    matrix: Csr,
    items_per_lane: int,
    cached_columns: int,
    narrow_columns: int,
    spans: int,
    runs: int,
    order: Array | None,
) -> Stored:
    """Groups the tiles into `spans`, and those into `runs` that each cache their own columns.

    If `spans` is 0, each tile is a span of its own.
    """
    xp, tile_size = matrix.xp, WARP * items_per_lane
    code_type, ends_row = ("uint16", 2**15) if narrow_columns else ("uint32", 2**31)
    if matrix.shape[1] + cached_columns >= ends_row:
        raise Unsuitable(f"{matrix.shape[1]:,} columns do not fit in {code_type} codes")

    def stored_at(position: Array) -> Array:
        """A lane's entries are consecutive in the matrix and a warp apart in memory."""
        within = position % tile_size
        return position - within + within % items_per_lane * WARP + within // items_per_lane

    lengths = xp.maximum(matrix.row_lengths(), 1)  # an empty row takes one slot, so its result is written too
    starts = starts_of(lengths if order is None else lengths[order])
    tile_count = -(-int(starts[-1]) // tile_size)
    span_tiles = max(1, -(-tile_count // spans)) if spans else 1
    own_starts = starts[:-1] if order is None else starts[inverse_of(order)]
    positions = stored_at(xp.arange(matrix.nnz) + (own_starts - matrix.indptr[:-1])[matrix.entry_rows()])
    popular, entry_codes = _column_codes(
        matrix, positions, spans // runs * span_tiles * tile_size, runs, cached_columns
    )
    codes = xp.zeros(tile_count * tile_size, code_type)
    codes[positions] = entry_codes.astype(code_type)
    codes[stored_at(starts[1:] - 1)] += codes.dtype.type(ends_row)

    first_rows, shared_rows, pieces = _shared_rows(starts, -(-tile_count // span_tiles), span_tiles * tile_size)
    arrays = {
        "codes": codes,
        **places_of_values(matrix, positions, len(codes)),
        "first_rows": first_rows.astype("int32"),
        "shared_rows": shared_rows.astype("int32"),
        "popular_columns": popular,
    }
    sizes = {"tile_count": tile_count, "span_tiles": span_tiles}
    return Stored(arrays, sizes, split_row_workspace(pieces), slot_count=len(codes))


def build(matrix: Csr, dtype: str, items_per_lane: int, cached_columns: int, narrow_columns: int, spans: int) -> Stored:
    return _tiles(matrix, items_per_lane, cached_columns, narrow_columns, spans, 1, None)


def _in_communities(matrix: Csr, dtype: str, communities: CommunityOrder | None = None, **settings: int) -> Stored:
    order = communities.order if communities else matrix.xp.arange(matrix.shape[0], dtype="int32")
    stored = _tiles(matrix, order=order, **settings)
    stored.arrays["row_order"] = order
    return stored


def _column_codes(matrix: Csr, positions: Array, run_slots: int, runs: int, cached: int) -> tuple[Array, Array]:
    """The columns that each run caches, filled up with column 0, and each entry's code."""
    xp = matrix.xp
    popular = xp.zeros(runs * cached, "int32")
    if not cached:
        return popular, matrix.indices + 1
    if not matrix.shape[1]:
        raise Unsuitable("there is no column to cache")
    used = much_used(matrix, (positions // run_slots).astype("int32"), runs, 2, cached)
    run = owners(used.starts)
    popular[run * cached + xp.arange(len(run)) - used.starts[run]] = used.columns
    return popular, xp.where(used.places < 0, matrix.indices + cached, used.places) + 1


def _shared_rows(starts: Array, span_count: int, span_size: int) -> tuple[Array, Array, int]:
    """Each span's first row, a descriptor of the rows it shares with other spans, and the number of shared pieces."""
    xp = array_module(starts)
    spans = xp.arange(span_count)
    head_row = xp.searchsorted(starts, spans * span_size, side="right") - 1
    tail_row = xp.searchsorted(starts, xp.minimum((spans + 1) * span_size, starts[-1]) - 1, side="right") - 1
    first_span, last_span = starts[:-1] // span_size, (starts[1:] - 1) // span_size
    pieces = last_span - first_span + 1
    has_head = (first_span[head_row] < spans).astype("int64")
    has_tail = ((first_span[tail_row] == spans) & (last_span[tail_row] > spans)).astype("int64")
    slots_before = starts_of(has_head + has_tail)
    head_slot = slots_before[:-1] + has_head - 1
    head_first_slot = head_slot - (spans - first_span[head_row])
    shared = xp.stack([head_first_slot, pieces[head_row] * has_head, head_slot, pieces[tail_row] * has_tail], axis=1)
    return head_row, shared, int(slots_before[-1])


FORMAT = Format(
    build,
    settings=("items_per_lane", "cached_columns", "narrow_columns", "spans"),
    sizes=("tile_count", "span_tiles"),
    buffers=("codes", "values", "first_rows", "shared_rows", "popular_columns", "tickets", "slots"),
    values_in="values",
)
IN_COMMUNITIES = Format(
    _in_communities,
    settings=(*FORMAT.settings, "runs"),
    sizes=FORMAT.sizes,
    buffers=(*FORMAT.buffers, "row_order"),
    values_in="values",
    takes_communities=lambda settings: True,
)
