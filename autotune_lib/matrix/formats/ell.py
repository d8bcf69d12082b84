"""Rows padded to the longest and stored column by column, with their lengths for ELL-R."""

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats.stored import Format, Stored, check_padding, places_of_values, whole_warps


def build(matrix: Csr, dtype: str) -> Stored:
    xp, rows, lengths = matrix.xp, matrix.shape[0], matrix.row_lengths()
    width, pitch = int(lengths.max()), whole_warps(rows)
    check_padding("ELL", width * rows, matrix)
    entry_rows = matrix.entry_rows()
    positions = (xp.arange(matrix.nnz) - matrix.indptr[entry_rows]) * pitch + entry_rows
    columns = xp.full(width * pitch, -1, "int32")
    columns[positions] = matrix.indices
    arrays = {
        "row_lengths": lengths.astype("int32"),
        "columns": columns,
        **places_of_values(matrix, positions, len(columns)),
    }
    return Stored(arrays, {"rows": rows, "width": width, "pitch": pitch}, slot_count=len(columns))


FORMAT = Format(
    build,
    settings=(),
    sizes=("rows", "width", "pitch"),
    buffers=("row_lengths", "columns", "values"),
    values_in="values",
)
