"""The columns that each part of a matrix uses most, which a block then keeps in shared memory."""

from typing import NamedTuple

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, inverse_of
from autotune_lib.matrix.formats.stored import Unsuitable

_CELLS_EACH_ENTRY, _LEAST_CELLS = 12, 2**20  # limits on the size of the table that counts the uses


class MuchUsed(NamedTuple):
    columns: Array  # part after part, rising in each
    starts: Array  # where each part's columns begin
    places: Array  # for each entry, the index of its column among its part's columns, or -1


def much_used(matrix: Csr, entry_parts: Array, parts: int, least_uses: int, most_columns: int) -> MuchUsed:
    xp, cols = matrix.xp, max(1, matrix.shape[1])
    if parts * cols > min(MAX_SIZE, max(cols, _LEAST_CELLS, _CELLS_EACH_ENTRY * matrix.nnz)):
        raise Unsuitable(f"{parts:,} parts of the matrix have too few entries for its {cols:,} columns")
    cells, table = entry_parts * cols + matrix.indices, xp.zeros(parts * cols, "int32")
    xp.add.at(table, cells, 1)
    used, borders = xp.flatnonzero(table >= least_uses), xp.arange(parts + 1) * cols
    rank = inverse_of(xp.argsort((used // cols << 32) - table[used], kind="stable"))
    used = used[rank - xp.searchsorted(used, borders)[used // cols] < most_columns]
    starts = xp.searchsorted(used, borders)
    table.fill(-1)
    table[used] = (xp.arange(len(used)) - starts[used // cols]).astype("int32")
    return MuchUsed((used % cols).astype("int32"), starts, table[cells])
