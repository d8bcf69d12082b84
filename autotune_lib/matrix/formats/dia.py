"""Every diagonal that holds an entry, stored whole."""

import numpy as np

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable, check_padding, whole_warps


def build(matrix: Csr, dtype: str) -> Stored:
    xp, (rows, cols) = matrix.xp, matrix.shape
    # The arrays are as long as the entries, so they are few and changed in place.
    entry_rows, is_used = matrix.entry_rows(), xp.zeros(rows + cols, bool)
    positions = matrix.indices - entry_rows
    positions += rows
    is_used[positions] = True
    offsets = xp.flatnonzero(is_used) - rows
    check_padding("DIA", len(offsets) * rows, matrix)
    if matrix.has_repeats():
        raise Unsuitable("DIA has no room for repeated entries")
    pitch = whole_warps(rows)
    entry_rows += ((xp.cumsum(is_used) - 1) * pitch).take(positions)
    positions = entry_rows
    if matrix.values is None:
        slots = xp.zeros(len(offsets) * pitch, "uint8")
        slots[positions] = 1
    else:
        # -0.0 marks padding, so a stored one becomes 0.0. Arithmetic in CuPy would flush subnormal values.
        word = f"int{8 * BYTES[dtype]}"
        minus_zero, bits = np.iinfo(word).min, matrix.values_as(dtype).view(word)
        slots = xp.full(len(offsets) * pitch, minus_zero, word)
        slots[positions] = bits * (bits != minus_zero)
        slots = slots.view(dtype)
    sizes = {"rows": rows, "cols": cols, "diagonals": len(offsets), "pitch": pitch}
    return Stored({"offsets": offsets.astype("int32"), "slots": slots}, sizes)


FORMAT = Format(
    build, settings=(), sizes=("rows", "cols", "diagonals", "pitch"), buffers=("offsets", "slots"), holds_values=True
)
