"""Every diagonal that holds an entry, stored whole."""

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable, check_padding, whole_warps


def build(matrix: Csr, dtype: str) -> Stored:
    xp, (rows, cols) = matrix.xp, matrix.shape
    entry_rows = matrix.entry_rows()
    entry_offsets = matrix.indices - entry_rows
    offsets = xp.unique(entry_offsets)
    check_padding("DIA", len(offsets) * rows, matrix)
    pitch = whole_warps(rows)
    positions = xp.searchsorted(offsets, entry_offsets) * pitch + entry_rows
    slots = xp.zeros(len(offsets) * pitch, "uint8")
    slots[positions] = 1
    if int(slots.sum()) != matrix.nnz:
        raise Unsuitable("DIA has no room for repeated entries")
    if matrix.values is not None:
        values = matrix.values.astype(dtype)
        values[values == 0] = 0  # -0.0 marks padding
        slots = -xp.zeros(len(slots), dtype)
        slots[positions] = values
    sizes = {"rows": rows, "cols": cols, "diagonals": len(offsets), "pitch": pitch}
    return Stored({"offsets": offsets.astype("int32"), "slots": slots}, sizes)


FORMAT = Format(build, settings=(), sizes=("rows", "cols", "diagonals", "pitch"), buffers=("offsets", "slots"))
