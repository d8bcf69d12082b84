"""A kernel with its leading arguments packed once, so that a call packs only the operands."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import checked
from autotune_lib.gpu.kernel import Function, Geometry

_SLOT_BYTES = 16
_AS_BYTES = {"F": "8s", "D": "16s"}  # complex numbers


@cache
def slots_of(codes: str) -> struct.Struct:
    """Returns a `Struct` that packs each value at the start of its own zero-padded 16-byte slot."""
    formats = (_AS_BYTES.get(code, code) for code in codes)
    return struct.Struct("=" + "".join(f"{each}{_SLOT_BYTES - struct.calcsize(each)}x" for each in formats))


def taking_complex(launch: Callable[..., None], codes: str) -> Callable[..., None]:
    """Wraps `launch` to convert complex arguments to bytes, the only form in which `struct` packs them."""
    if _AS_BYTES.keys().isdisjoint(codes):
        return launch

    def converting(stream: int, *values: Any) -> None:
        pairs = zip(values, codes, strict=True)
        launch(stream, *(np.array(value, code).tobytes() if code in _AS_BYTES else value for value, code in pairs))

    return converting


def addresses(device: Device, items: Sequence[Any]) -> list[np.generic]:
    return [item if isinstance(item, np.generic) else np.uint64(device.address(item)) for item in items]


def launcher(
    device: Device, function: Function, geometry: Geometry, leading: Sequence[Any], operands: str
) -> Callable[..., None]:
    """A function of a stream and the remaining arguments, given by their `struct` codes, with Q for a pointer.

    `leading` are NumPy scalars, and arrays that the function keeps alive.
    """
    count = len(leading) + len(operands)
    slots = ctypes.create_string_buffer(
        b"".join(value.tobytes().ljust(_SLOT_BYTES, b"\0") for value in addresses(device, leading)), count * _SLOT_BYTES
    )
    first = ctypes.addressof(slots)
    pointers = (ctypes.c_void_p * count)(*range(first, first + count * _SLOT_BYTES, _SLOT_BYTES))
    config, enqueue = device.prepare_launch(function, geometry, pointers)
    pack, lock = partial(slots_of(operands).pack_into, slots, len(leading) * _SLOT_BYTES), threading.Lock()

    def launch(stream: int, *values: float) -> None:
        with lock:
            config.stream = stream
            pack(*values)
            if enqueue():
                # The launch fails while another context is current. That is rare, so retrying is cheaper than checking
                # first.
                with device.current():
                    checked((driver.CUresult(enqueue()),))

    def described(*values: float) -> tuple[Function, Geometry, Any]:
        """Describes the launch for `gpu.chain`. The next use of this launcher overwrites the packed arguments."""
        pack(*values)
        return function, geometry, pointers

    vars(launch).update(arrays=leading, described=described, packed=slots)
    return taking_complex(launch, operands)
