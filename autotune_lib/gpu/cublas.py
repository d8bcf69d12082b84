"""cuBLAS's matrix product, in its default math mode, which does not use TF32."""

import threading
from functools import cache
from types import ModuleType

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError

_HANDLE_LOCK = threading.Lock()  # a handle remembers its stream


@cache
def _started(device: Device) -> tuple[ModuleType, int]:
    try:
        from nvmath.bindings import cublas

        with device.current():
            return cublas, cublas.create()
    except (ImportError, RuntimeError) as error:
        raise GpuError(f"cuBLAS cannot be started ({error}): install autotune_lib[cuda13] or [cuda12]") from error


class Gemm:
    """c = alpha * a @ b + beta * c, for arrays packed by rows. cuBLAS keeps the workspaces of streams apart itself."""

    def __init__(
        self, device: Device, dtype: str, m: int, n: int, k: int, transpose_a: bool, transpose_b: bool
    ) -> None:
        self._device, self._factors = device, np.zeros(2, dtype)
        self._cublas, self._handle = _started(device)
        self._multiply = self._cublas.sgemm if dtype == "float32" else self._cublas.dgemm
        # cuBLAS reads by columns, so it computes the transpose of the product.
        operations = (
            self._cublas.Operation.T if each else self._cublas.Operation.N for each in (transpose_b, transpose_a)
        )
        self._shape, self._alpha = (*operations, n, m, k), self._factors.ctypes.data
        self._pitches = max(1, m if transpose_a else k), max(1, k if transpose_b else n), n

    def __call__(self, stream: int, a: int, b: int, c: int, *factors: float) -> None:
        (pitch_a, pitch_b, pitch_c), beta = self._pitches, self._alpha + self._factors.itemsize
        with _HANDLE_LOCK, self._device.current():
            self._factors[:] = factors
            self._cublas.set_stream(self._handle, stream)
            self._multiply(self._handle, *self._shape, self._alpha, b, pitch_b, a, pitch_a, beta, c, pitch_c)


def version(device: Device) -> str:
    cublas, handle = _started(device)
    return str(cublas.get_version(handle))
