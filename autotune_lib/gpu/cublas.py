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
    """c = a @ b, for arrays packed by rows. cuBLAS keeps the workspaces of streams and captures apart by itself."""

    def __init__(self, device: Device, dtype: str, m: int, n: int, k: int) -> None:
        self._device, self._sizes, self._factors = device, (m, n, k), (np.ones(1, dtype), np.zeros(1, dtype))
        self._cublas, self._handle = _started(device)
        self._multiply = self._cublas.sgemm if dtype == "float32" else self._cublas.dgemm

    def __call__(self, stream: int, *operands: int) -> None:
        (a, b, c), (m, n, k), plain = operands, self._sizes, self._cublas.Operation.N
        one, zero = (factor.ctypes.data for factor in self._factors)
        with _HANDLE_LOCK, self._device.current():
            self._cublas.set_stream(self._handle, stream)
            # cuBLAS reads by columns, so it computes the transpose of the product.
            self._multiply(self._handle, plain, plain, n, m, k, one, b, n, a, max(1, k), zero, c, n)


def version(device: Device) -> str:
    cublas, handle = _started(device)
    return str(cublas.get_version(handle))
