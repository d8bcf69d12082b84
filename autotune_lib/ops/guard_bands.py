"""Arrays with known bytes around them, which show a write out of bounds."""

import math
from types import ModuleType

import numpy as np

from autotune_lib.gpu.aligned import aligned_bytes
from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.hashing import random_words

_LEAST_BAND, _MOST_BAND = 2**16, 2**20  # in bytes. Both are powers of two, so a band preserves the array's alignment
_SHIFTS = 61


class Guarded:
    """`array` is a copy of the given one, with a band before it, after it, and in any gaps between its rows.

    The bands hold ordinary numbers that differ from array to array and from one filling to the next. So a kernel
    changes them even if it only adds to an element, or copies one from the band of an input.
    """

    def __init__(self, name: str, given: Array) -> None:
        xp, self._name = array_module(given), name
        self._extent = given.nbytes if given.flags.c_contiguous else len(given) * given.strides[0]
        self._width = width = min(_MOST_BAND, _LEAST_BAND * (1 + self._extent // _LEAST_BAND))
        size = self._extent + 2 * width
        storage = aligned_bytes(size) if xp is np else xp.empty(size, "uint8")
        self._bands, inner = {"before": storage[:width], "after": storage[-width:]}, storage[width:-width]
        if given.flags.c_contiguous:
            self.array = inner.view(given.dtype).reshape(given.shape)
        else:
            row = math.prod(given.shape[1:])
            self.array = inner.view(given.dtype).reshape(len(given), -1)[:, :row].reshape(given.shape)
            self._bands["gaps"] = inner.reshape(len(given), -1)[:, row * given.itemsize :]
        self.array[...] = given
        longest = max(band.size for band in self._bands.values()) + _SHIFTS
        self._pattern, self._shift = random_words(xp, longest // 8 + 1, name).view("uint8") % 4 + 0x3E, 0
        self.refill()

    def _expected(self, band: Array) -> Array:
        return self._pattern[self._shift : self._shift + band.size].reshape(band.shape)

    def refill(self) -> None:
        self._shift = (self._shift + 1) % _SHIFTS
        for band in self._bands.values():
            band[...] = self._expected(band)

    def mistake(self) -> str | None:
        for where, band in self._bands.items():
            if not (changes := band != self._expected(band)).any():
                continue
            if where == "gaps":
                return f"it writes between the rows of {self._name}, which have a stride"
            start = self._extent if where == "after" else -self._width
            index = (start + int(changes.argmax())) // self.array.itemsize
            return f"it writes out of bounds, to element {index:,} of {self._name}, which has {self.array.size:,}"
        return None


def banded_workspaces(xp: ModuleType, sizes_bytes: dict[str, int]) -> dict[str, Guarded]:
    """Allocates a zeroed workspace of each size, with guard bands."""
    return {name: Guarded(name, xp.zeros(max(1, size), "uint8")) for name, size in sizes_bytes.items()}
