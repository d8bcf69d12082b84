"""A kernel with its leading arguments packed once, so that a call packs only the operands."""

import ctypes
import struct
import threading
from collections.abc import Sequence

import numpy as np

from autotune_lib.gpu.device import Device, Function, Geometry

_SLOT_BYTES = 8


class Launcher:
    def __init__(
        self, device: Device, function: Function, geometry: Geometry, leading: Sequence[np.generic], operands: str
    ) -> None:
        """`operands` has one `struct` code for each remaining argument: Q for a pointer, f or d for a number."""
        self._enqueue, self._function, self._geometry = device.enqueue, function, geometry
        count = len(leading) + len(operands)
        self._slots = ctypes.create_string_buffer(
            b"".join(value.tobytes().ljust(_SLOT_BYTES, b"\0") for value in leading), count * _SLOT_BYTES
        )
        first = ctypes.addressof(self._slots)
        self._pointers = (ctypes.c_void_p * count)(*range(first, first + count * _SLOT_BYTES, _SLOT_BYTES))
        self._pointers_address = ctypes.addressof(self._pointers)
        layout = "".join(f"{code}{_SLOT_BYTES - struct.calcsize(code)}x" for code in operands)
        self._pack = struct.Struct("=" + layout).pack_into
        self._offset = len(leading) * _SLOT_BYTES
        self._lock = threading.Lock()

    def __call__(self, stream: int, *operands: float) -> None:
        with self._lock:
            self._pack(self._slots, self._offset, *operands)
            self._enqueue(self._function, self._geometry, stream, self._pointers_address)
