"""cuSPARSE's algorithms, with descriptors, buffer and preprocessing made once."""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType
_HANDLE_LOCK = threading.Lock()  # a handle remembers its stream


class Unsupported(GpuError):
    """cuSPARSE refuses this combination of algorithm, types and sizes."""


@cache
def library() -> ModuleType:
    try:
        from nvmath.bindings import cusparse
    except ImportError as error:
        raise GpuError("nvmath cannot be imported: install autotune_lib[cuda13] or autotune_lib[cuda12]") from error
    return cusparse


@cache
def handle_of(device: Device) -> int:
    with device.current():
        try:
            return library().create()
        except RuntimeError as error:
            raise GpuError(f"cuSPARSE cannot be started: {error}") from error


@cache
def version() -> str:
    """It needs no handle, which is slow to make. Without cuSPARSE it is empty."""
    try:
        return ".".join(str(library().get_property(part)) for part in range(3))
    except RuntimeError:
        return ""


def is_like(rival: str) -> bool:
    """Whether the verdict of a race against that version holds here. It does if either side had no cuSPARSE."""
    return not rival or version() in ("", rival)


def describe_matrix(layout: str, sizes: tuple[int, ...], addresses: list[int], dtype: str) -> int:
    """A descriptor with 32-bit indices. `sizes` and `addresses` are in the order of cuSPARSE's constructor."""
    cusparse = library()
    index = cusparse.IndexType.INDEX_32I
    create, index_types = {
        "csr": (cusparse.create_csr, (index, index)),
        "coo": (cusparse.create_coo, (index,)),
        "sell": (cusparse.create_sliced_ell, (index, index)),
    }[layout]
    return create(*sizes, *addresses, *index_types, cusparse.IndexBase.ZERO, DATA_TYPES[dtype])


class Dense(NamedTuple):
    """A row-major operand."""

    rows: int
    width: int
    stride: int  # in values


class Routine:
    """One algorithm on one matrix, for one stream at a time. Make it inside `device.setup`."""

    def __init__(self, device: Device, matrix: int, dtype: str) -> None:
        self._device, self._matrix, self._cusparse, self._handle = device, matrix, library(), handle_of(device)
        self._dtype, self._sum_dtype = dtype, "float64" if dtype == "float64" else "float32"
        self._scalars = np.array([1, 0], self._sum_dtype)
        self._alpha, self._beta = (self._scalars[i:].ctypes.data for i in (0, 1))
        self._destructors = [(self._cusparse.destroy_sp_mat, matrix)]
        weakref.finalize(self, _destroy, self._destructors)
        self._stand_ins: list[Any] = []  # dummy operands for preprocessing, which needs allocated ones

    def _stand_in(self, count: int) -> int:
        self._stand_ins.append(self._device.xp.empty(count, "uint16" if self._dtype == "bfloat16" else self._dtype))
        return self._device.address(self._stand_ins[-1])

    def _vector(self, length: int) -> int:
        descriptor = self._cusparse.create_dn_vec(length, self._stand_in(length), DATA_TYPES[self._dtype])
        self._destructors.append((self._cusparse.destroy_dn_vec, descriptor))
        return descriptor

    def _dense(self, dense: Dense) -> int:
        address = self._stand_in(dense.rows * dense.stride)
        descriptor = self._cusparse.create_dn_mat(*dense, address, DATA_TYPES[self._dtype], self._cusparse.Order.ROW)
        self._destructors.append((self._cusparse.destroy_dn_mat, descriptor))
        return descriptor

    def _preprocess(self, name: str, operands: Sequence[Any], algorithm: Any) -> None:
        cusparse = self._cusparse
        self._function = getattr(cusparse, name)
        self._arguments = (self._handle, *operands, DATA_TYPES[self._sum_dtype], algorithm)
        try:
            with _HANDLE_LOCK:
                cusparse.set_stream(self._handle, self._device.stream)
                self.buffer = self._device.zeros(self._buffer_bytes(name))
                self._arguments += (self._device.address(self.buffer),)
                getattr(cusparse, f"{name}_preprocess")(*self._arguments)
        except cusparse.cuSPARSEError as error:
            raise Unsupported(str(error)) from None
        finally:
            self._stand_ins.clear()

    def _buffer_bytes(self, name: str) -> int:
        return getattr(self._cusparse, f"{name}_buffer_size")(*self._arguments)

    def _point_at(self, *operands: Any) -> None:
        raise NotImplementedError

    def __call__(self, stream: int, *operands: Any) -> None:
        with _HANDLE_LOCK, nullcontext() if self._device.is_current() else self._device.current():
            self._cusparse.set_stream(self._handle, stream)
            self._point_at(*operands)
            try:
                self._function(*self._arguments)
            except self._cusparse.cuSPARSEError as error:
                raise Unsupported(str(error)) from None


class Spmv(Routine):
    def __init__(self, device: Device, matrix: int, shape: tuple[int, int], dtype: str, algorithm: str) -> None:
        super().__init__(device, matrix, dtype)
        self._y, self._x = map(self._vector, shape)
        operands = (self._cusparse.Operation.NON_TRANSPOSE, self._alpha, matrix, self._x, self._beta, self._y)
        self._preprocess("sp_mv", operands, self._cusparse.SpMVAlg[algorithm])

    def _point_at(self, *operands: Any) -> None:
        x, y, self._scalars[0], self._scalars[1] = operands
        self._cusparse.dn_vec_set_values(self._x, x)
        self._cusparse.dn_vec_set_values(self._y, y)


class Spmm(Routine):
    def __init__(self, device: Device, matrix: int, x: Dense, y: Dense, dtype: str, algorithm: str) -> None:
        super().__init__(device, matrix, dtype)
        self._x, self._y, plain = self._dense(x), self._dense(y), self._cusparse.Operation.NON_TRANSPOSE
        operands = (plain, plain, self._alpha, matrix, self._x, self._beta, self._y)
        self._preprocess("sp_mm", operands, self._cusparse.SpMMAlg[algorithm])

    def _point_at(self, *operands: Any) -> None:
        x, values, y = operands
        self._cusparse.dn_mat_set_values(self._x, x)
        self._cusparse.dn_mat_set_values(self._y, y)
        if values:
            self._cusparse.sp_mat_set_values(self._matrix, values)


class Sddmm(Routine):
    def __init__(self, device: Device, matrix: int, q: Dense, k: Dense, dtype: str) -> None:
        super().__init__(device, matrix, dtype)
        self._q, self._k, operation = self._dense(q), self._dense(k), self._cusparse.Operation
        operands = (operation.NON_TRANSPOSE, operation.TRANSPOSE, self._alpha, self._q, self._k, self._beta, matrix)
        self._preprocess("sddmm", operands, self._cusparse.SDDMMAlg.DEFAULT)

    def _buffer_bytes(self, name: str) -> int:
        """Unlike the other bindings, SDDMM's writes the size to an address instead of returning it."""
        size = np.zeros(1, "uintp")
        self._cusparse.sddmm_buffer_size(*self._arguments, size.ctypes.data)
        return int(size[0])

    def _point_at(self, *operands: Any) -> None:
        q, k, scores = operands
        self._cusparse.dn_mat_set_values(self._q, q)
        self._cusparse.dn_mat_set_values(self._k, k)
        self._cusparse.sp_mat_set_values(self._matrix, scores)


def _destroy(destructors: list[tuple[Callable[[int], None], int]]) -> None:
    for destroy, descriptor in destructors:
        destroy(descriptor)
