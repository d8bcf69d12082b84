"""What the formats share that only list pieces of rows, and so need nothing but the row starts.

Such a list takes dozens of array operations. On a GPU each costs the host tens of microseconds however small it is, so
the list of a small matrix is made in NumPy and uploaded. The same code runs in both places.
"""

import numpy as np

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, array_module, owners, starts_of, to_host
from autotune_lib.matrix.formats.stored import Unsuitable

_MOST_ON_HOST = 100_000  # items of a list. NumPy takes about 20 ns for each, and CuPy 2 ms for any short list


def row_starts_for(matrix: Csr, items: int) -> Array:
    """The matrix's row starts, on the host if a list of about this many items is quicker to make there."""
    return to_host(matrix.indptr) if items <= _MOST_ON_HOST else matrix.indptr


def on_device_of(other: Array, array: Array) -> Array:
    """The array on the host or on the GPU, where `other` is."""
    return to_host(array) if isinstance(other, np.ndarray) else array_module(other).asarray(array)


def listed(matrix: Csr, **arrays: Array) -> dict[str, Array]:
    """The arrays as 32-bit integers, where the matrix is."""
    return {name: on_device_of(matrix.indptr, array.astype("int32", copy=False)) for name, array in arrays.items()}


def spread(counts: Array) -> tuple[Array, Array]:
    """For owners of `counts` items each, returns each owner's first item, then the total, and each item's owner."""
    starts = starts_of(counts)
    if int(starts[-1]) > MAX_SIZE:
        raise Unsuitable("there are too many pieces of rows")
    return starts, np.repeat(np.arange(len(counts)), counts) if isinstance(counts, np.ndarray) else owners(starts)


def _narrowed(key: np.ndarray) -> np.ndarray:
    """A key with the same order, in the fewest bytes."""
    least, most = (key.min(), key.max()) if len(key) else (0, 0)
    return (key - least).astype(np.min_scalar_type(most - least))


def order_by(first: Array, *others: tuple[Array, int]) -> Array:
    """The stable order by keys that are not negative. Each later key breaks ties, and comes with its most bits."""
    if isinstance(first, np.ndarray):
        # NumPy sorts integers of up to 16 bits by radix, which is several times quicker than its merge sort.
        return np.lexsort([*(_narrowed(key) for key, _ in reversed(others)), _narrowed(first)])
    joined = first.astype("int64", copy=False)
    for key, bits in others:
        joined = (joined << bits) + key
    return array_module(joined).argsort(joined, kind="stable")
