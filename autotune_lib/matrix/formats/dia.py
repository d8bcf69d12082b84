"""Every diagonal that holds an entry, stored whole. A symmetric matrix may keep only the upper ones."""

from dataclasses import replace
from functools import partial

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable, check_padding, places_of_values, whole_warps


def build(matrix: Csr, dtype: str, is_half: bool = False) -> Stored:
    xp, (rows, cols) = matrix.xp, matrix.shape
    # Each temporary has an element for every entry, so few are made and they are updated in place.
    entry_rows, is_used = matrix.entry_rows(), xp.zeros(rows + cols, bool)
    positions = matrix.indices - entry_rows
    if is_half:
        xp.minimum(entry_rows, matrix.indices, out=entry_rows)
        xp.abs(positions, out=positions)
    positions += rows
    is_used[positions] = True
    offsets = xp.flatnonzero(is_used) - rows
    check_padding("DIA", (len(offsets) * (1 + is_half) - is_half) * rows, matrix)
    if matrix.has_repeats():
        raise Unsuitable("DIA has no room for repeated entries")
    pitch = whole_warps(rows)
    entry_rows += ((xp.cumsum(is_used) - 1) * pitch).take(positions)
    slot_count = len(offsets) * pitch
    arrays = {"offsets": offsets.astype("int32"), **places_of_values(matrix, entry_rows, slot_count)}
    if matrix.values is None:
        arrays["slots"] = xp.zeros(slot_count, "uint8")
        arrays["slots"][entry_rows] = 1
    return Stored(
        arrays, {"rows": rows, "cols": cols, "diagonals": len(offsets), "pitch": pitch}, slot_count=slot_count
    )


FORMAT = Format(
    build, settings=(), sizes=("rows", "cols", "diagonals", "pitch"), buffers=("offsets", "slots"), values_in="slots"
)
HALF = replace(FORMAT, build=partial(build, is_half=True))
