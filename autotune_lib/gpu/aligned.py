"""Arrays that suit the widest vector instructions. NumPy's own are aligned to only 16 bytes."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import numpy as np

VECTOR_BYTES = 64
_PART_STEP = 256


def aligned_bytes(count: int) -> np.ndarray:
    """Returns `count` zero bytes whose address is a multiple of VECTOR_BYTES."""
    room = np.zeros(count + VECTOR_BYTES, "uint8")
    return room[-room.ctypes.data % VECTOR_BYTES :][:count]


def in_one_block(allocate: Callable[[int], Any], lengths: Iterable[int]) -> list[Any]:
    """Cuts aligned arrays from one allocation, since each allocation and each free costs the host time."""
    lengths = list(lengths)
    starts = [0, *accumulate(length + -length % _PART_STEP for length in lengths[:-1])]
    block = allocate(starts[-1] + lengths[-1])
    return [block[start : start + length] for start, length in zip(starts, lengths, strict=True)]


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
