"""The transpose's pattern cut into pieces, with each entry's position in the caller's order."""

import dataclasses

from autotune_lib.matrix.construct import transposed
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats import row_tasks
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable


def build(matrix: Csr, dtype: str, piece_length: int, sort_window: int, permuted: int) -> Stored:
    """`permuted` is unused here. It is a setting for the kernel, which always gets an `order` from this format."""
    if matrix.shape[0] > 2**16:
        raise Unsuitable(f"{matrix.shape[0]:,} rows do not fit in 16 bits")
    transpose = transposed(dataclasses.replace(matrix, values=None))
    stored = row_tasks.PIECES.build(transpose, dtype, piece_length, sort_window)
    order = matrix.xp.arange(matrix.nnz, dtype="int32") if transpose.order is None else transpose.order
    return Stored(stored.arrays | {"entry_rows": transpose.indices.astype("uint16"), "order": order}, stored.sizes)


FORMAT = Format(build, ("piece_length", "sort_window", "permuted"), ("task_count",), ("tasks", "entry_rows", "order"))
