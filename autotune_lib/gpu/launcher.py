"""A kernel with its leading arguments packed once, so that a call packs only the operands."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from cuda.bindings import driver

from autotune_lib.gpu.device import Device, Function, Geometry
from autotune_lib.gpu.driver import checked

_SLOT_BYTES = 8


@cache
def _layout(codes: str) -> struct.Struct:
    return struct.Struct("=" + "".join(f"{code}{_SLOT_BYTES - struct.calcsize(code)}x" for code in codes))


def launcher(
    device: Device, function: Function, geometry: Geometry, stream: int, leading: Sequence[np.generic], operands: str
) -> Callable[..., None]:
    """A function of the remaining arguments. `operands` has their `struct` codes: Q for a pointer, I, f or d."""
    count = len(leading) + len(operands)
    slots = ctypes.create_string_buffer(
        b"".join(value.tobytes().ljust(_SLOT_BYTES, b"\0") for value in leading), count * _SLOT_BYTES
    )
    first = ctypes.addressof(slots)
    pointers = (ctypes.c_void_p * count)(*range(first, first + count * _SLOT_BYTES, _SLOT_BYTES))
    enqueue = device.prepare_launch(function, geometry, stream, pointers)
    pack, lock = partial(_layout(operands).pack_into, slots, len(leading) * _SLOT_BYTES), threading.Lock()

    def launch(*values: float) -> None:
        with lock:
            pack(*values)
            if enqueue():
                # The driver refuses while another context is current. That is rare, and asking first costs more.
                with device.current():
                    checked((driver.CUresult(enqueue()),))

    return launch
