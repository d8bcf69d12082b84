"""The GNN operations in plain array code: the host path, and in float64 the tuner's reference.

Dense operands are [rows, heads, width]. Per-entry ones are [entries, heads], in the matrix's stored order.
Dense operands are cast piece by piece, so that no float64 copy of a whole one is made.
"""

import math
from collections.abc import Iterator
from importlib import import_module

import numpy as np

from autotune_lib.matrix.csr import Array, Csr, array_module, run_starts

_SLAB = 64


def chunks(matrix: Csr, numbers_per_entry: int) -> Iterator[slice]:
    """Ranges of entries, so that no temporary has the size nnz x width."""
    step = max(1, (2**21 if matrix.xp is np else 2**27) // numbers_per_entry)
    return (slice(first, first + step) for first in range(0, matrix.nnz, step))


def add_to_rows(sums: Array, rows: Array, terms: Array) -> None:
    """Adds each of `terms` to its row of `sums`, in place. `rows` must be sorted."""
    if not isinstance(sums, np.ndarray):
        array_module(sums).add.at(sums, rows, terms)
    elif len(rows):
        firsts = np.flatnonzero(run_starts(rows))
        sums[rows[firsts]] += np.add.reduceat(terms, firsts)


def extreme_at(array: Array, rows: Array, terms: Array, is_maximum: bool = True) -> None:
    """Applies `maximum.at` or `minimum.at`. CuPy's round float64 to float32, so they get order-preserving integers."""
    xp = array_module(array)
    extreme = xp.maximum if is_maximum else xp.minimum
    if xp is np and terms.ndim > 1 and array.flags.c_contiguous:  # NumPy's `at` is quick only along one axis
        width = math.prod(array.shape[1:])
        places = rows.astype("int64")[:, None] * width + np.arange(width)
        extreme.at(array.reshape(-1), places.ravel(), np.broadcast_to(terms, (len(rows), *array.shape[1:])).ravel())
        return
    if xp is np or array.dtype != "float64":
        extreme.at(array, rows, terms)
        return
    sign, ones = np.uint64(2**63), np.uint64(2**64 - 1)
    keys, others = (
        xp.where(bits >= sign, bits ^ ones, bits ^ sign)
        for bits in (array.view("uint64"), terms.astype("float64").view("uint64"))
    )
    extreme.at(keys, rows, others)
    array.view("uint64")[...] = xp.where(keys >= sign, keys ^ sign, keys ^ ones)


def spmm(matrix: Csr, x: Array, weights: Array, reduce: str = "sum") -> Array:
    """Computes SpMM in the dtype of `weights`."""
    xp, (_, heads, width) = matrix.xp, x.shape
    y, lengths = xp.zeros((matrix.shape[0], heads, width), weights.dtype), matrix.row_lengths()
    if reduce in ("max", "min"):
        y[lengths > 0] = -np.inf if reduce == "max" else np.inf
        rows = matrix.entry_rows()
        for chunk in chunks(matrix, heads * width):
            extreme_at(y, rows[chunk], weights[chunk, :, None] * x[matrix.indices[chunk]], reduce == "max")
        return y
    sparse = import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    for head in range(heads if matrix.nnz else 0):
        # CuPy sorts the arrays of a matrix in place.
        arrays = (xp.ascontiguousarray(weights[:, head]), matrix.indices, matrix.indptr)
        weighted = sparse.csr_matrix(arrays, shape=matrix.shape, copy=xp is not np)
        for first in range(0, width, _SLAB):
            y[:, head, first : first + _SLAB] = weighted @ x[:, head, first : first + _SLAB].astype(y.dtype)
    if reduce == "mean":
        y /= xp.maximum(lengths, 1).astype(y.dtype)[:, None, None]
    return y


def sddmm(matrix: Csr, q: Array, k: Array, dtype: str) -> Array:
    xp, (_, heads, width), rows = matrix.xp, q.shape, matrix.entry_rows()
    scores = xp.empty((matrix.nnz, heads), dtype)
    for chunk in chunks(matrix, heads * width):
        scores[chunk] = (q[rows[chunk]].astype(dtype, copy=False) * k[matrix.indices[chunk]]).sum(axis=2)
    return scores


def softmax(matrix: Csr, scores: Array) -> Array:
    return softmax_parts(matrix, scores)[0]


def softmax_parts(matrix: Csr, scores: Array) -> tuple[Array, Array, Array]:
    """The weights, each row's largest score, and its sum of exp(score - largest)."""
    xp, rows = matrix.xp, matrix.entry_rows()
    largest = xp.full((matrix.shape[0], scores.shape[1]), np.finfo(scores.dtype).min, scores.dtype)
    extreme_at(largest, rows, scores)
    weights, totals = xp.exp(scores - largest[rows]), xp.zeros_like(largest)
    xp.add.at(totals, rows, weights)
    return weights / xp.where(totals == 0, 1, totals)[rows], largest, totals
