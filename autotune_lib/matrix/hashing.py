"""A counter-based hash that gives the same bits in NumPy and CuPy: fingerprints and random numbers."""

import hashlib
from types import ModuleType

import numpy as np

from autotune_lib.matrix.csr import Array, Csr

GOLDEN = 0x9E3779B97F4A7C15
MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def mix(words: Array) -> Array:
    """The SplitMix64 finaliser, in place."""
    for shift, factor in MIXING:
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def random_words(xp: ModuleType, count: int, *seed: int | str) -> Array:
    start = int.from_bytes(hashlib.sha256(repr(seed).encode()).digest()[:8], "little")
    return mix(xp.arange(count, dtype="uint64") * np.uint64(GOLDEN) + np.uint64(start))


def random_integers(xp: ModuleType, count: int, limit: int, *seed: int | str) -> Array:
    return (random_words(xp, count, *seed) % np.uint64(limit)).astype("int64")


def random_values(xp: ModuleType, count: int, *seed: int | str) -> Array:
    """Floats of either sign with magnitudes from 0.5 to 1.5, so that every lost term shows."""
    words = random_words(xp, count, *seed)
    magnitude = (words >> np.uint64(11)).astype("float64") * 2.0**-53 + 0.5
    return magnitude * (1.0 - 2.0 * (words & np.uint64(1)).astype("float64"))


def pair_numbers(matrix: Csr, limit: int) -> Array:
    """A random number below `limit` for each entry, which its mirror image shares."""
    xp, rows, columns = matrix.xp, matrix.entry_rows().astype("uint64"), matrix.indices.astype("uint64")
    pairs = xp.minimum(rows, columns) << np.uint64(32) | xp.maximum(rows, columns)
    return (mix(pairs) % np.uint64(limit)).astype("int64")


def fingerprint(matrix: Csr) -> str:
    """Identifies the shape and every stored position, but not the values. Databases store it: never change it."""
    sums = []
    for array in (matrix.indptr, matrix.indices):
        positions = matrix.xp.arange(len(array), dtype="uint64") << np.uint64(32)
        sums.append(int(mix(positions | array.astype("uint64")).sum()))
    return fingerprint_from(matrix, sums)


def fingerprint_from(matrix: Csr, sums: list[int]) -> str:
    return hashlib.sha256(repr((*matrix.shape, matrix.nnz, *sums)).encode()).hexdigest()[:24]
