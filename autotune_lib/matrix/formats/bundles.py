"""Bundles of neighbouring rows with the union of their columns, cut into tasks as rows are in `row_tasks`."""

from collections.abc import Callable
from functools import partial

from autotune_lib.matrix.csr import MAX_SIZE, Csr
from autotune_lib.matrix.formats import row_tasks
from autotune_lib.matrix.formats.column_panels import panel_columns
from autotune_lib.matrix.formats.stored import Format, Stored, Unsuitable

MIN_REUSE = 1.3
_EMPTY = 255


def _build(cut: Callable[..., Stored], matrix: Csr, dtype: str, bundle_rows: int, **settings: int) -> Stored:
    xp = matrix.xp
    columns, starts, entry_rows, places = panel_columns(matrix, bundle_rows, MIN_REUSE)
    stored = cut(Csr(starts, columns, None, (len(starts) - 1, matrix.shape[1])), dtype, **settings)
    tasks, in_union = stored.arrays["tasks"], starts[entry_rows // bundle_rows] + places
    busy = xp.flatnonzero(tasks[:, 1] > tasks[:, 0])
    busy = busy[xp.argsort(tasks[busy, 0])]
    entry_tasks = busy[xp.searchsorted(tasks[busy, 0], in_union.astype("int32"), side="right") - 1]

    entries, runs = xp.arange(matrix.nnz, dtype="int32"), entry_tasks * bundle_rows + entry_rows % bundle_rows
    bases = xp.full(len(tasks) * bundle_rows, MAX_SIZE, "int32")
    xp.minimum.at(bases, runs, entries)
    offsets = xp.full(len(columns) * bundle_rows, _EMPTY, "uint8")
    offsets[in_union * bundle_rows + entry_rows % bundle_rows] = xp.minimum(entries - bases[runs], _EMPTY).astype(
        "uint8"
    )
    if int((offsets != _EMPTY).sum()) != matrix.nnz:
        raise Unsuitable("bundles have no room for repeated entries, or for long unsorted rows")
    arrays = stored.arrays | {"union_columns": columns, "offsets": offsets, "bases": bases}
    return Stored(arrays, stored.sizes | {"rows": matrix.shape[0]})


def _bundled(rows: Format) -> Format:
    buffers = ("union_columns", "offsets", "bases", *rows.buffers)
    return Format(partial(_build, rows.build), ("bundle_rows", *rows.settings), ("rows", *rows.sizes), buffers)


TEAMS, PIECES = _bundled(row_tasks.TEAMS), _bundled(row_tasks.PIECES)
