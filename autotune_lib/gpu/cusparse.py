"""cuSPARSE's SpMV algorithms, with descriptors, buffer and preprocessing made once."""

import threading
import weakref
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError

_DATA_TYPES = {"float32": 0, "float64": 1}  # cudaDataType
_HANDLE_LOCK = threading.Lock()  # a handle remembers its stream


@cache
def library() -> ModuleType:
    try:
        from nvmath.bindings import cusparse
    except ImportError as error:
        raise GpuError("nvmath cannot be imported: install autotune_lib[cuda13] or autotune_lib[cuda12]") from error
    return cusparse


@cache
def _handle(device: Device) -> int:
    with device.current():
        try:
            return library().create()
        except RuntimeError as error:
            raise GpuError(f"cuSPARSE cannot be started: {error}") from error


def version(device: Device) -> str:
    number = library().get_version(_handle(device))
    return f"{number // 1000}.{number % 1000 // 100}.{number % 100}"


def describe_matrix(layout: str, sizes: tuple[int, ...], addresses: list[int], dtype: str) -> int:
    """A descriptor with 32-bit indices. `sizes` and `addresses` are in the order of cuSPARSE's constructor."""
    cusparse = library()
    index = cusparse.IndexType.INDEX_32I
    create, index_types = {
        "csr": (cusparse.create_csr, (index, index)),
        "coo": (cusparse.create_coo, (index,)),
        "sell": (cusparse.create_sliced_ell, (index, index)),
    }[layout]
    return create(*sizes, *addresses, *index_types, cusparse.IndexBase.ZERO, _DATA_TYPES[dtype])


class Spmv:
    """One algorithm on one matrix, for one stream at a time. Make it inside `device.setup`."""

    def __init__(self, device: Device, matrix: int, shape: tuple[int, int], dtype: str, algorithm: str) -> None:
        cusparse = self._cusparse = library()
        self._handle = _handle(device)
        # Descriptors and preprocessing want real vectors, although every call brings its own.
        y, x = (device.xp.zeros(length, dtype) for length in shape)
        self._x, self._y = (cusparse.create_dn_vec(len(v), device.address(v), _DATA_TYPES[dtype]) for v in (x, y))
        destructors = [(cusparse.destroy_sp_mat, matrix), *((cusparse.destroy_dn_vec, v) for v in (self._x, self._y))]
        weakref.finalize(self, _destroy, destructors)
        self._scalars = np.array([1, 0], dtype)
        alpha = self._scalars.ctypes.data
        beta = alpha + self._scalars.itemsize
        self._arguments: tuple[Any, ...] = (
            *(self._handle, cusparse.Operation.NON_TRANSPOSE, alpha, matrix, self._x, beta, self._y),
            *(_DATA_TYPES[dtype], cusparse.SpMVAlg[algorithm]),
        )
        with _HANDLE_LOCK:
            cusparse.set_stream(self._handle, device.stream)
            self.buffer = device.zeros(cusparse.sp_mv_buffer_size(*self._arguments))
            self._arguments += (device.address(self.buffer),)
            cusparse.sp_mv_preprocess(*self._arguments)

    def __call__(self, stream: int, x: int, y: int, alpha: float, beta: float) -> None:
        cusparse = self._cusparse
        with _HANDLE_LOCK:
            self._scalars[0], self._scalars[1] = alpha, beta
            cusparse.set_stream(self._handle, stream)
            cusparse.dn_vec_set_values(self._x, x)
            cusparse.dn_vec_set_values(self._y, y)
            cusparse.sp_mv(*self._arguments)


def _destroy(destructors: list[tuple[Callable[[int], None], int]]) -> None:
    for destroy, descriptor in destructors:
        destroy(descriptor)
