"""Host arrays that suit the widest vector instructions. NumPy's own are aligned to only 16 bytes."""

import numpy as np

VECTOR_BYTES = 64


def aligned_bytes(count: int) -> np.ndarray:
    """Returns `count` zero bytes whose address is a multiple of VECTOR_BYTES."""
    room = np.zeros(count + VECTOR_BYTES, "uint8")
    return room[-room.ctypes.data % VECTOR_BYTES :][:count]


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
