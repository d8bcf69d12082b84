"""CSR, plus a list of the segments that long rows are cut into."""

from autotune_lib.matrix.csr import Array, Csr, array_module
from autotune_lib.matrix.formats.row_lists import listed, row_starts_for, spread
from autotune_lib.matrix.formats.stored import Format, Stored, split_row_workspace

_ROWS_EACH_ITEM = 8  # rows that are only passed over, in the time that listing one segment takes


def _segments(starts: Array, long_row: int, segment_length: int) -> tuple[Array, Array]:
    """Each segment's first entry, end entry, row and its row's first segment, and the number of its row's segments."""
    xp, lengths = array_module(starts), starts[1:] - starts[:-1]
    if not len(long_rows := xp.flatnonzero(lengths > long_row)):
        return xp.empty((0, 4), "int32"), xp.empty(0, "int32")
    pieces = (lengths[long_rows] - 1) // segment_length + 1
    first_pieces, owner = spread(pieces)
    rows, first_piece = long_rows[owner], first_pieces[owner]
    begins = starts[rows] + (xp.arange(len(rows)) - first_piece) * segment_length
    ends = xp.minimum(begins + segment_length, starts[rows + 1])
    return xp.stack([begins, ends, rows, first_piece], axis=1), pieces[owner]


def build(matrix: Csr, dtype: str, long_row: int, segment_length: int, narrow_columns: int) -> Stored:
    starts = row_starts_for(matrix, matrix.shape[0] // _ROWS_EACH_ITEM + matrix.nnz // segment_length)
    segments, pieces = _segments(starts, long_row, segment_length)
    arrays = {
        **({"columns": matrix.indices.astype("uint16")} if narrow_columns else {}),
        **listed(matrix, segments=segments, pieces_in_row=pieces),
    }
    sizes = {"rows": matrix.shape[0], "long_row": long_row, "segment_count": len(segments)}
    return Stored(arrays, sizes, split_row_workspace(len(segments)))


FORMAT = Format(
    build,
    settings=("long_row", "segment_length", "narrow_columns"),
    sizes=("rows", "long_row", "segment_count"),
    buffers=("row_starts", "columns", "values", "segments", "pieces_in_row", "tickets", "slots"),
    values_in="values",
)
