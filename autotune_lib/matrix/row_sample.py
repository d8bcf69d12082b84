"""Samples a matrix's rows, to get a smaller matrix on which a kernel behaves as on the whole one."""

import numpy as np

from autotune_lib.matrix.csr import Array, Csr, owners, starts_of, to_host

_RUN_ROWS = 64  # neighbouring rows stay together, because kernels share their gathers
_LEAST_RUNS = 16


def sample_rows(matrix: Csr, share: float) -> Csr:
    """About `share` of the runs of rows, with all their entries and their own columns.

    The runs are ranked by their entries and taken at even steps, so every length has its share. The run with the
    longest row is always among them.
    """
    xp, lengths = matrix.xp, np.diff(to_host(matrix.indptr))
    firsts = np.arange(0, len(lengths), _RUN_ROWS)
    ranked = np.argsort(np.add.reduceat(lengths, firsts), kind="stable")
    count = min(len(ranked), max(_LEAST_RUNS, round(share * len(ranked))))
    is_taken = np.zeros(len(ranked), bool)
    is_taken[ranked[(2 * np.arange(count) + 1) * len(ranked) // (2 * count)]] = True
    is_taken[lengths.argmax() // _RUN_ROWS] = True

    return with_rows(matrix, xp.asarray(np.flatnonzero(np.repeat(is_taken, _RUN_ROWS)[: len(lengths)])))


def with_rows(matrix: Csr, rows: Array) -> Csr:
    """The matrix that has only `rows`, in that order."""
    xp = matrix.xp
    starts = starts_of(matrix.row_lengths()[rows])
    owner = owners(starts)
    entries = xp.arange(len(owner)) + (matrix.indptr[rows] - starts[:-1])[owner]
    values = None if matrix.values is None else matrix.values[entries]
    order = None if matrix.order is None else xp.argsort(xp.argsort(matrix.order[entries])).astype(matrix.order.dtype)
    return Csr(starts.astype("int32"), matrix.indices[entries], values, (len(rows), matrix.shape[1]), order)
