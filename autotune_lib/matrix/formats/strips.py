"""The columns that each panel of rows uses, in strips with a mask for each row. See `cuda/include/strips.cuh`."""

from autotune_lib.matrix.csr import Csr, run_starts, starts_of
from autotune_lib.matrix.formats.column_panels import panel_columns
from autotune_lib.matrix.formats.panel_pieces import cut
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable

MIN_DENSITY = 0.03
_COLUMNS = 32


def build(matrix: Csr, dtype: str, panel_rows: int, wanted_tasks: int) -> Stored:
    xp = matrix.xp
    _, starts, entry_rows, places = panel_columns(matrix, panel_rows, MIN_DENSITY * panel_rows)
    if ((entry_rows[1:] == entry_rows[:-1]) & (places[1:] <= places[:-1])).any():
        raise Unsuitable("strips have no room for repeated entries, or for unsorted rows")
    strips = (xp.diff(starts) + _COLUMNS - 1) // _COLUMNS
    first_strips = starts_of(strips)
    count, slots = int(first_strips[-1]), first_strips[entry_rows // panel_rows] * _COLUMNS + places
    used_columns = xp.full(count * _COLUMNS, -1, "int32")
    used_columns[slots] = matrix.indices

    cells = slots // _COLUMNS * panel_rows + entry_rows % panel_rows
    firsts = xp.flatnonzero(run_starts(cells))
    bits_before = starts_of(1 << slots % _COLUMNS)
    masks = xp.zeros((count * panel_rows, 2), "uint32")
    bits = xp.diff(xp.concatenate([bits_before[firsts], bits_before[-1:]]))
    masks[cells[firsts]] = xp.stack([bits, firsts], axis=1).astype("uint32")

    counts = xp.maximum(xp.minimum(strips * wanted_tasks // count, strips), 1)
    first_slots, pieces = starts_of(counts * (counts > 1)), cut(first_strips, counts)
    panel = pieces.panel
    tasks = xp.stack([*pieces, counts[panel], first_slots[panel], 0 * panel, 0 * panel], axis=1).astype("int32")
    sizes = {"rows": matrix.shape[0], "task_count": len(panel), "split_tasks": int(first_slots[-1])}
    return Stored({"tasks": tasks, "used_columns": used_columns, "masks": masks}, sizes)


FORMAT = Format(
    build,
    settings=("panel_rows", "wanted_tasks"),
    sizes=("rows", "task_count", "split_tasks"),
    buffers=("tasks", "used_columns", "masks", *CSR_BUFFERS),
)
