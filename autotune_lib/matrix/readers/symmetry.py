"""Completes a symmetric matrix of which a file lists only one triangle."""

from typing import Any

import numpy as np
import scipy.sparse


def mirrored(listed: Any, sign: int = 1, first_index: int = 0, is_multigraph: bool = False) -> Any:
    """Adds (j, i) for each (i, j) of a COO matrix.

    A pair that is listed both ways must agree, and counts once. In a multigraph it is two edges.
    """
    rows, cols, values = listed.row, listed.col, listed.data
    is_mirrored = rows != cols
    if not is_multigraph and (rows < cols).any() and (rows > cols).any():
        listed.sum_duplicates()
        rows, cols, values = listed.row, listed.col, listed.data
        side = np.int64(listed.shape[0])
        _, ones, others = np.intersect1d(rows * side + cols, cols * side + rows, True, return_indices=True)
        is_different = ~np.isclose(values[ones], sign * values[others], 0, 0, equal_nan=True) & (ones != others)
        if is_different.any():
            one, other = ones[is_different][0], others[is_different][0]
            i, j = rows[one] + first_index, cols[one] + first_index
            raise ValueError(
                f"it says that it is {'skew-' * (sign < 0)}symmetric, but ({i}, {j}) comes to {values[one]} and "
                f"({j}, {i}) to {values[other]}: list each pair one way, or remove that claim"
            )
        is_mirrored = np.ones(len(rows), bool)
        is_mirrored[ones] = False
    ends = (np.concatenate([own, other[is_mirrored]]) for own, other in ((rows, cols), (cols, rows)))
    added = values[is_mirrored]
    return scipy.sparse.coo_array((np.concatenate([values, added if sign > 0 else -added]), tuple(ends)), listed.shape)
