"""A validated CSR matrix. Its arrays are all NumPy or all CuPy, and the code is the same for both."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from autotune_lib.matrix.dtypes import EPSILON, NORMAL_RANGE, converted, narrowed, widened

Array: TypeAlias = Any

# Kernels index with 32 bits and step a little past the end before they compare.
MAX_SIZE = 2**31 - 2**20


def array_module(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def starts_of(lengths: Array) -> Array:
    """The exclusive prefix sum, with the total as its last element."""
    xp = array_module(lengths)
    starts = xp.zeros(len(lengths) + 1, "int64")
    starts[1:] = xp.cumsum(lengths, dtype="int64")
    return starts


def owners(starts: Array) -> Array:
    """For each position before starts[-1], the index of the range that holds it."""
    xp = array_module(starts)
    return xp.searchsorted(starts, xp.arange(int(starts[-1]), dtype=starts.dtype), side="right") - 1


def run_starts(values: Array) -> Array:
    """Marks the first of each run of equal values."""
    marks = array_module(values).ones(len(values), bool)
    marks[1:] = values[1:] != values[:-1]
    return marks


def inverse_of(order: Array) -> Array:
    xp = array_module(order)
    places = xp.empty(len(order), "int64")
    places[order] = xp.arange(len(order))
    return places


def count_each(indices: Array, length: int, weights: Array | None = None) -> Array:
    """Like `bincount`, but it also accepts an empty array, which CuPy's does not."""
    xp = array_module(indices)
    if not len(indices):
        return xp.zeros(length, "int64" if weights is None else "float64")
    return xp.bincount(indices, weights, minlength=length)


@dataclass(frozen=True, eq=False)
class Csr:
    """Columns within a row may be unsorted and may repeat."""

    indptr: Array
    indices: Array
    values: Array | None  # None when every value is 1
    shape: tuple[int, int]
    order: Array | None = None  # each entry's position as the caller gave them; None when that is unchanged

    @property
    def xp(self) -> ModuleType:
        return array_module(self.indptr)

    @property
    def nnz(self) -> int:
        return len(self.indices)

    def row_lengths(self) -> Array:
        return (self.indptr[1:] - self.indptr[:-1]).astype("int64")

    def entry_rows(self) -> Array:
        return owners(self.indptr)

    def has_repeats(self) -> bool:
        """Whether two entries share a position."""
        begins_row = self.xp.zeros(self.nnz + 1, bool)
        begins_row[self.indptr] = True
        if ((self.indices[1:] > self.indices[:-1]) | begins_row[1:-1]).all():
            return False
        positions = self.xp.sort(self.entry_rows().astype("int64") * self.shape[1] + self.indices)
        return bool((positions[1:] == positions[:-1]).any())

    def is_symmetric(self) -> bool:
        """Whether each entry has a mirror image of the same value."""
        if self.shape[0] != self.shape[1]:
            return False
        rows, columns = self.entry_rows().astype("int64"), self.indices.astype("int64")
        own, mirrored = self.xp.argsort(rows << 32 | columns), self.xp.argsort(columns << 32 | rows)
        values = self.values_as("float64")
        return bool(
            (
                (rows[own] == columns[mirrored]) & (columns[own] == rows[mirrored]) & (values[own] == values[mirrored])
            ).all()
        )

    def values_as(self, dtype: str) -> Array:
        return narrowed(self.xp.ones(self.nnz, "float32") if self.values is None else self.values, dtype)

    def fits_values_in(self, half_dtype: str) -> bool:
        """Whether all values round to `half_dtype` within its precision, even those outside its normal range."""
        if self.values is None:
            return True
        (least, most), sizes = NORMAL_RANGE[half_dtype], abs(converted(self.values, "float64"))
        outside = to_host(sizes[((sizes < least) & (sizes > 0)) | ((sizes > most) & (sizes < np.inf))])
        with np.errstate(over="ignore"):
            return bool(
                (abs(widened(narrowed(outside, half_dtype)) - outside) <= EPSILON[half_dtype] / 2 * outside).all()
            )

    def moved(self, xp: ModuleType) -> "Csr":
        """The same matrix in NumPy arrays, or in CuPy arrays on the current GPU."""
        return self.mapped(to_host if xp is np else xp.asarray)

    def mapped(self, function: Callable[[Array], Array]) -> "Csr":
        values, order = (None if array is None else function(array) for array in (self.values, self.order))
        return Csr(function(self.indptr), function(self.indices), values, self.shape, order)
