"""The few numbers about a matrix's structure that specs and records refer to."""

from autotune_lib.matrix.csr import Csr

FEATURE_NAMES = ("rows", "cols", "nnz", "row_mean", "row_max", "dia_padding", "ell_padding", "slice_padding")


def features_of(matrix: Csr) -> dict[str, float]:
    """Each padding is the slots that a format would store, over the entries."""
    xp, (rows, cols), nnz = matrix.xp, matrix.shape, matrix.nnz
    features: dict[str, float] = {"rows": rows, "cols": cols, "nnz": nnz, "row_mean": 0, "row_max": 0}
    if not nnz:
        return features | {"dia_padding": 1, "ell_padding": 1, "slice_padding": 1}
    lengths = xp.zeros(-(-rows // 32) * 32, "int64")
    lengths[:rows] = matrix.row_lengths()
    longest_in_slice = lengths.reshape(-1, 32).max(axis=1)
    row_max = int(longest_in_slice.max())
    return features | {
        "row_mean": nnz / rows,
        "row_max": row_max,
        "dia_padding": len(xp.unique(matrix.indices - matrix.entry_rows())) * rows / nnz,
        "ell_padding": row_max * rows / nnz,
        "slice_padding": int(longest_in_slice.sum()) * 32 / nnz,
    }
