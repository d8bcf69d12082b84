"""The few numbers about a matrix's structure that specs, records and the estimate refer to.

`cuda/setup/features.cu` takes the same counts as `counts_of`, in one launch.
"""

import math
from typing import NamedTuple

import numpy as np

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.hashing import mix

FEATURE_NAMES = (
    *("rows", "cols", "nnz", "row_mean", "row_max", "row_spread"),
    *("dia_padding", "ell_padding", "slice_padding", "bundle_reuse", "panel_reuse"),
)
BUNDLE_ROWS, PANEL_ROWS = 4, 64
SKETCH_BITS = 2**16


class Counts(NamedTuple):
    row_max: int
    squared_lengths: int
    slice_lengths: int  # the sum, over slices of 32 rows, of each slice's longest row
    diagonals: int
    # Each distinct pair of a group of rows and a column marks a random slot. Only the first SKETCH_BITS are looked at.
    bundle_marks: int
    panel_marks: int


def sketch_slots(nnz: int) -> int:
    return max(SKETCH_BITS, 2 ** (2 * nnz).bit_length())


def distinct_pairs(nnz: int, marks: int) -> float:
    """Estimates how many different pairs have left so many marks in a sketch."""
    return -sketch_slots(nnz) * math.log1p(-max(1, marks) / SKETCH_BITS)


def counts_of(matrix: Csr) -> Counts:
    xp, entry_rows = matrix.xp, matrix.entry_rows()
    lengths = xp.zeros(-(-matrix.shape[0] // 32) * 32, "int64")
    lengths[: matrix.shape[0]] = matrix.row_lengths()

    def marks(group_rows: int) -> int:
        pairs = (entry_rows // group_rows).astype("uint64") << np.uint64(32) | matrix.indices.astype("uint64")
        slots = mix(pairs) % np.uint64(sketch_slots(matrix.nnz))
        return len(xp.unique(slots[slots < SKETCH_BITS]))

    return Counts(
        int(lengths.max()),
        int((lengths**2).sum()),
        int(lengths.reshape(-1, 32).max(axis=1).sum()),
        len(xp.unique(matrix.indices - entry_rows)),
        marks(BUNDLE_ROWS),
        marks(PANEL_ROWS),
    )


def features_of(matrix: Csr, counts: Counts | None = None) -> dict[str, float]:
    """The matrix's features by name.

    A padding is the number of slots that a format would store, divided by the number of entries. A reuse is the mean
    number of entries for each distinct column in a group of rows.
    """
    (rows, cols), nnz = matrix.shape, matrix.nnz
    features = dict.fromkeys(FEATURE_NAMES, 1.0) | {"rows": rows, "cols": cols, "nnz": nnz}
    if not nnz:
        return features | {"row_mean": 0, "row_max": 0, "row_spread": 0}
    counts = counts or counts_of(matrix)

    def reuse(marks: int, group_rows: int) -> float:
        return min(group_rows, max(1.0, nnz / distinct_pairs(nnz, marks)))

    return features | {
        "row_mean": nnz / rows,
        "row_max": counts.row_max,
        "row_spread": math.sqrt(counts.squared_lengths * rows - nnz**2) / nnz,
        "dia_padding": counts.diagonals * rows / nnz,
        "ell_padding": counts.row_max * rows / nnz,
        "slice_padding": counts.slice_lengths * 32 / nnz,
        "bundle_reuse": reuse(counts.bundle_marks, BUNDLE_ROWS),
        "panel_reuse": reuse(counts.panel_marks, PANEL_ROWS),
    }
