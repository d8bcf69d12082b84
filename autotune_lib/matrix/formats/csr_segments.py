"""CSR, plus a list of the segments that long rows are cut into."""

from autotune_lib.matrix.csr import Csr, owners, starts_of
from autotune_lib.matrix.formats.stored import Format, Stored, split_row_workspace


def build(matrix: Csr, dtype: str, long_row: int, segment_length: int, narrow_columns: int) -> Stored:
    xp, lengths = matrix.xp, matrix.row_lengths()
    pieces = (lengths + segment_length - 1) // segment_length * (lengths > long_row)
    first_pieces = starts_of(pieces)
    rows = owners(first_pieces)
    begins = matrix.indptr[rows] + (xp.arange(len(rows)) - first_pieces[rows]) * segment_length
    ends = xp.minimum(begins + segment_length, matrix.indptr[rows + 1])
    arrays = {
        **({"columns": matrix.indices.astype("uint16")} if narrow_columns else {}),
        "segments": xp.stack([begins, ends, rows, first_pieces[rows]], axis=1).astype("int32"),
        "pieces_in_row": pieces[rows].astype("int32"),
    }
    sizes = {"rows": matrix.shape[0], "long_row": long_row, "segment_count": len(rows)}
    return Stored(arrays, sizes, split_row_workspace(len(rows)))


FORMAT = Format(
    build,
    settings=("long_row", "segment_length", "narrow_columns"),
    sizes=("rows", "long_row", "segment_count"),
    buffers=("row_starts", "columns", "values", "segments", "pieces_in_row", "tickets", "slots"),
    values_in="values",
)
