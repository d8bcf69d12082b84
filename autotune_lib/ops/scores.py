"""The scores of cuda/include/scores.cuh in plain array code, with operands as `reference` takes them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.hashing import GOLDEN, mix
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case

DRAW_BITS = 24


class Scores:
    """Per-entry terms of attention. A method that takes a `chunk` of the entries returns one row per entry in it."""

    def __init__(self, matrix: Csr, case: Case, dtype: str, is_transposed: bool, *inputs: Any) -> None:
        self.v, self.q, k, self.att, self.bias, self.edges, seed, self.factor, dropout = inputs
        self._matrix, self._case, self._dtype, self.k = matrix, case, dtype, self.v if k is None else k
        self.rows, self.is_dot = matrix.entry_rows(), not (case.has("gat") or case.has("gatv2"))
        self.targets, self.sources = (matrix.indices, self.rows) if is_transposed else (self.rows, matrix.indices)
        self.kept = 1 if seed is None else self._kept(seed, dropout)

    def _kept(self, seed: Array, dropout: float) -> Array:
        matrix, xp, heads = self._matrix, self._matrix.xp, self._case.heads
        positions = xp.arange(matrix.nnz) if matrix.order is None else matrix.order
        counters = positions.astype("uint64")[:, None] * np.uint64(heads) + xp.arange(heads, dtype="uint64")
        draws = mix(counters * np.uint64(GOLDEN) + seed.view("uint64")) >> np.uint64(64 - DRAW_BITS)
        return (draws * 2.0**-DRAW_BITS >= dropout).astype(self._dtype) * (1 / (1 - dropout) if dropout < 1 else 0)

    def chunks(self) -> Iterator[slice]:
        return reference.chunks(self._matrix, 2 * self._case.heads * max(self._case.width, self._case.value_width))

    def each(self, function: Callable[[slice], Array]) -> Array:
        """Sums the result of `function` over the features, for every entry and head."""
        found = self._matrix.xp.empty((self._matrix.nnz, self._case.heads), self._dtype)
        for chunk in self.chunks():
            found[chunk] = function(chunk).sum(axis=2)
        return found

    def row_sums(self, weights: Array, function: Callable[[slice], Array], width: int) -> Array:
        sums = self._matrix.xp.zeros((self._matrix.shape[0], self._case.heads, width), self._dtype)
        for chunk in self.chunks():
            reference.add_to_rows(sums, self.rows[chunk], weights[chunk, :, None] * function(chunk))
        return sums

    def query(self, chunk: slice) -> Array:
        return self.q[self.targets[chunk]].astype(self._dtype, copy=False)

    def key(self, chunk: slice) -> Array:
        return self.k[self.sources[chunk]] + (0 if self.edges is None else self.edges[chunk])

    def message(self, chunk: slice) -> Array:
        has_edges = self.is_dot and self.edges is not None
        return self.v[self.sources[chunk]].astype(self._dtype, copy=False) + (self.edges[chunk] if has_edges else 0)

    def input(self, chunk: slice) -> Array:
        """What goes into the leaky ReLU. It is rounded as in the kernels, since its sign decides the slope."""
        total = self.q[self.targets[chunk]] + self.k[self.sources[chunk]]
        extra = self.edges if self._case.has("gatv2") else None if self.bias is None else self.bias[:, :, None]
        return (total if extra is None else total + extra[chunk].astype(total.dtype)).astype(self._dtype, copy=False)

    def slope(self, chunk: slice) -> Array:
        return self._matrix.xp.where(self.input(chunk) > 0, 1, self.factor).astype(self._dtype)

    def leaky(self, chunk: slice) -> Array:
        inputs = self.input(chunk)
        return self._matrix.xp.where(inputs > 0, inputs, inputs * self.factor)

    def of_query(self, chunk: slice) -> Array:
        """The score's derivative by the query."""
        return (
            self.key(chunk) * self.factor if self.is_dot else self.slope(chunk) * (1 if self.att is None else self.att)
        )

    def all(self) -> Array:
        if self._case.has("gat"):
            return self.each(self.leaky)
        if self.is_dot:
            found = self.each(lambda chunk: self.query(chunk) * self.key(chunk)) * self.factor
        else:
            found = self.each(lambda chunk: self.leaky(chunk) * self.att)
        return found if self.bias is None else found + self.bias

    def weight_gradients(self, grad: Array) -> Array:
        return self.each(lambda chunk: grad[self.targets[chunk]] * self.message(chunk)) * self.kept
