"""Panels of rows, with the list of columns that each uses."""

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.formats.stored import Unsuitable


def panel_columns(matrix: Csr, panel_rows: int, min_reuse: float) -> tuple[Array, Array, Array, Array]:
    """Lists the distinct columns of each panel.

    Returns the concatenated lists, the start of each list, each entry's row, and the index of each entry's column in
    its panel's list.
    """
    xp, (rows, cols), entry_rows = matrix.xp, matrix.shape, matrix.entry_rows()
    if not matrix.nnz:
        raise Unsuitable("there is no column to reuse")
    entry_panels = entry_rows // panel_rows
    keys = entry_panels * cols + matrix.indices
    used = xp.unique(keys)
    if matrix.nnz < min_reuse * len(used):
        raise Unsuitable(f"a panel of {panel_rows} rows uses a column only {matrix.nnz / len(used):.1f} times")
    starts = xp.searchsorted(used, xp.arange(-(-rows // panel_rows) + 1) * cols)
    return (used % cols).astype("int32"), starts, entry_rows, xp.searchsorted(used, keys) - starts[entry_panels]
