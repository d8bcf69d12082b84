"""The operations on sparse matrices that building the levels needs, in SciPy. The rest is array work.

Values are in float64. Every result is the same in each run.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np
import scipy.sparse

from autotune_lib.matrix import construct
from autotune_lib.matrix.csr import Array, Csr

_SAMPLED = 32  # one row in so many foretells a product's size


class TooDense(Exception):
    """A product would have more entries than it may, or take too long."""


def in_scipy(matrix: Csr) -> scipy.sparse.csr_array:
    values = np.ones(matrix.nnz, bool) if matrix.values is None else matrix.values
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def values_of(matrix: Csr) -> Array:
    assert matrix.values is not None
    return matrix.values


def magnitudes(matrix: Csr) -> Csr:
    return replace(matrix, values=abs(values_of(matrix)))


def each_times(matrix: Csr, factors: Array) -> Csr:
    """Multiplies each entry by a factor of its own."""
    return replace(matrix, values=values_of(matrix) * factors)


def _row_maxima(matrix: Csr, values: np.ndarray, least: np.ndarray) -> np.ndarray:
    filled, found = np.flatnonzero(matrix.row_lengths()), least.copy()
    found[filled] = np.maximum(least[filled], np.maximum.reduceat(values, matrix.indptr[filled]))
    return found


class Algebra:
    xp: ModuleType = np

    def times(self, matrix: Csr, x: Array | None = None) -> Array:
        """matrix @ x, or without `x` the sum of each row."""
        return in_scipy(matrix) @ (np.ones(matrix.shape[1]) if x is None else x)

    def largest(self, matrix: Csr) -> Array:
        """Each row's largest magnitude, or 0."""
        return _row_maxima(matrix, abs(values_of(matrix)), np.zeros(matrix.shape[0]))

    def heaviest(self, graph: Csr, labels: Array) -> Array:
        """For each row, the label at its entry of the largest magnitude, passing over negative labels.

        Among equals the highest label wins. The row's own label weighs 0, as all do in a graph without values.
        """
        near = labels[graph.indices]
        if graph.values is None:
            return _row_maxima(graph, near, labels)
        most = self.largest(replace(graph, values=(weights := abs(graph.values) * (near >= 0))))
        near[weights < np.repeat(most, graph.row_lengths())] = -1
        return _row_maxima(graph, near, np.where(most > 0, -1, labels))

    def product(self, left: Csr, right: Csr, most_entries: float) -> Csr:
        """left @ right with sorted columns. An entry whose terms cancel stays. Raises TooDense."""
        first, second = (in_scipy(replace(each, values=None)) for each in (left, right))
        if (first[::_SAMPLED] @ second).nnz * _SAMPLED > 4 * most_entries or (
            found := first @ second
        ).nnz > most_entries:
            raise TooDense
        sums = in_scipy(left) @ in_scipy(right)  # which leaves out zeros
        found.sort_indices(), sums.sort_indices()
        values = sums.data if sums.nnz == found.nnz else (sums + 1j * found).data.real.copy()
        return Csr(found.indptr.astype("int32"), found.indices.astype("int32"), values, found.shape)

    def weighted_sum(self, terms: Sequence[tuple[float, Csr]]) -> Csr:
        """It is a product with the matrices, stacked one above the other."""
        xp, (factors, matrices), (rows, cols) = self.xp, zip(*terms, strict=True), terms[0][1].shape
        firsts = np.cumsum([0, *(each.nnz for each in matrices)]).tolist()
        starts = [
            matrices[0].indptr[:1],
            *(each.indptr[1:] + first for each, first in zip(matrices, firsts, strict=False)),
        ]
        entries = (xp.concatenate([getattr(each, name) for each in matrices]) for name in ("indices", "values"))
        stacked = Csr(xp.concatenate(starts), next(entries), next(entries), (len(terms) * rows, cols))
        places = xp.arange(len(terms) * rows, dtype="int32").reshape(len(terms), rows).T.ravel()
        weights = xp.tile(xp.asarray(factors, "float64"), rows)
        picking = Csr(xp.arange(rows + 1, dtype="int32") * len(terms), places, weights, (rows, len(places)))
        return self.product(picking, stacked, math.inf)

    def transposed(self, matrix: Csr) -> Csr:
        return construct.transposed(matrix)

    def kept(self, array: Array) -> Array:
        """The array in memory that may outlast the set-up."""
        return array
