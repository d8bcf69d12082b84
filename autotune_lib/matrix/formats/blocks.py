"""Small dense blocks between nodes of a few rows each. A symmetric matrix may keep only the upper ones."""

from autotune_lib.matrix.csr import MAX_SIZE, Csr, run_starts
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable, check_padding, places_of_values


def build(matrix: Csr, dtype: str, unknowns: int, mirrored: int, narrow_columns: int) -> Stored:
    xp, nodes, area = matrix.xp, matrix.shape[0] // unknowns, unknowns**2
    if matrix.has_repeats():
        raise Unsuitable("blocks have no room for repeated entries")
    rows, columns = matrix.entry_rows(), matrix.indices
    pairs = rows // unknowns * nodes + columns // unknowns
    blocks = xp.sort(pairs[run_starts(pairs)])
    blocks = blocks[run_starts(blocks)]
    check_padding("blocks", len(blocks) * area, matrix)
    firsts, seconds = blocks // nodes, blocks % nodes
    kept = blocks[firsts <= seconds] if mirrored else blocks
    if len(kept) * area > MAX_SIZE:
        raise Unsuitable("the blocks have too many slots for 32-bit places")
    if mirrored:
        is_lower = rows // unknowns > columns // unknowns
        rows, columns = xp.where(is_lower, columns, rows), xp.where(is_lower, rows, columns)
        pairs = rows // unknowns * nodes + columns // unknowns
    positions = xp.searchsorted(kept, pairs) * area + rows % unknowns * unknowns + columns % unknowns
    homes = xp.searchsorted(kept, xp.minimum(blocks, seconds * nodes + firsts) if mirrored else blocks[:1])
    arrays = {
        "starts": xp.searchsorted(blocks, xp.arange(nodes + 1) * nodes).astype("int32"),
        "distances": (seconds - firsts).astype("int16" if narrow_columns else "int32"),
        "homes": homes.astype("int32"),
        **places_of_values(matrix, positions, len(kept) * area),
    }
    return Stored(arrays, {"nodes": nodes}, slot_count=len(kept) * area)


FORMAT = Format(
    build,
    settings=("unknowns", "mirrored", "narrow_columns"),
    sizes=("nodes",),
    buffers=("starts", "distances", "homes", "values"),
    values_in="values",
)
