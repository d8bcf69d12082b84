"""Sliced ELL, with 16-bit column offsets in the slices where they fit."""

from autotune_lib.matrix.csr import MAX_SIZE, Csr, starts_of
from autotune_lib.matrix.formats.stored import WARP, Format, Stored, check_padding, places_of_values

_PADDING = 0xFFFF


def build(matrix: Csr, dtype: str, lanes_per_row: int) -> Stored:
    xp, rows = matrix.xp, matrix.shape[0]
    rows_per_slice = WARP // lanes_per_row
    slice_count = -(-rows // rows_per_slice)
    lengths = xp.zeros(slice_count * rows_per_slice, "int64")
    lengths[:rows] = matrix.row_lengths()
    steps = (lengths.reshape(slice_count, rows_per_slice).max(axis=1) + lanes_per_row - 1) // lanes_per_row
    first_steps = starts_of(steps)
    slots = int(first_steps[-1]) * WARP
    check_padding("sliced ELL", slots - (len(lengths) - rows) * int(steps[-1]) * lanes_per_row, matrix)

    entry_rows = matrix.entry_rows()
    entry_slices, in_row = entry_rows // rows_per_slice, xp.arange(matrix.nnz) - matrix.indptr[entry_rows]
    in_slice = in_row // lanes_per_row * WARP + entry_rows % rows_per_slice * lanes_per_row + in_row % lanes_per_row
    lowest, highest = xp.full(slice_count, MAX_SIZE, "int32"), xp.zeros(slice_count, "int32")
    xp.minimum.at(lowest, entry_slices, matrix.indices)
    xp.maximum.at(highest, entry_slices, matrix.indices)
    offsets = matrix.indices - lowest[entry_slices]

    positions = first_steps[entry_slices] * WARP + in_slice
    low_halves = xp.full(slots, _PADDING, "uint16")
    low_halves[positions] = (offsets & 0xFFFF).astype("uint16")
    wide = highest - lowest >= _PADDING
    first_high_steps = starts_of(steps * wide)
    high_halves = xp.full(int(first_high_steps[-1]) * WARP, _PADDING, "uint16")
    in_wide = wide[entry_slices]
    high_positions = first_high_steps[entry_slices] * WARP + in_slice
    high_halves[high_positions[in_wide]] = (offsets[in_wide] >> 16).astype("uint16")

    slices = [first_steps[:-1], steps, lowest.astype("int64"), xp.where(wide, first_high_steps[:-1], -1)]
    arrays = {
        "slices": xp.stack(slices, axis=1).astype("int32"),
        "low_halves": low_halves,
        "high_halves": high_halves,
        **places_of_values(matrix, positions, slots),
    }
    return Stored(arrays, {"rows": rows, "slice_count": slice_count}, slot_count=slots)


FORMAT = Format(
    build,
    settings=("lanes_per_row",),
    sizes=("rows", "slice_count"),
    buffers=("slices", "low_halves", "high_halves", "values"),
    values_in="values",
)
