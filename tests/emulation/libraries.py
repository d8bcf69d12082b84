"""Stand-ins for Kernel Tuner's CuPy back end and for cuSPARSE and cuBLAS."""

import ctypes
from types import SimpleNamespace

import numpy as np

from autotune_lib.gpu.kernel import Function, Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.dtypes import narrowed, storage_dtype, widened


def tuner_backend(emulated):
    from kernel_tuner.backends.backend import GPUBackend
    from kernel_tuner.observers.observer import BenchmarkObserver

    class OneSecond(BenchmarkObserver):
        """Kernel Tuner's own time, for which its NVML observer needs only one launch."""

        def get_results(self):
            return {"time": 1000}

    class Backend(GPUBackend):
        name, max_threads, smem_size, is_busy = emulated.gpu.model, 1024, 0, False
        stream = SimpleNamespace(ptr=emulated.stream)

        def __init__(self, device, iterations, compiler_options, observers):
            self.observers, self.env, self.units = [OneSecond(), *observers], {}, {}
            for observer in observers:
                observer.register_device(self)

        def ready_argument_list(self, arguments):
            return arguments

        def compile(self, instance):
            raise AssertionError("our compiler takes its place")

        def copy_constant_memory_args(self, arrays):
            for name, array in arrays.items():
                ctypes.memmove(self.current_module.get_global(name), array.ctypes.data, array.nbytes)

        def copy_shared_memory_args(self, smem_args):
            self.smem_size = smem_args["size"]

        def run_kernel(self, func, gpu_args, threads, grid, stream=None):
            launcher(emulated, Function(func.launch), Geometry(grid, threads, self.smem_size), gpu_args, "")(0)
            self.is_busy = True

        def kernel_finished(self):
            was_busy, self.is_busy = self.is_busy, False
            return not was_busy

        def nothing(self, *_):
            pass

        start_event = stop_event = synchronize = memset = memcpy_dtoh = memcpy_htod = nothing
        copy_texture_memory_args = nothing

    return Backend


def _at(address, count, dtype):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


def describe_matrix(layout, sizes, addresses, dtype):
    """Decodes the layouts as cuSPARSE documents them, into rows, columns and values."""
    rows, slots = sizes[0], sizes[3 if layout == "sell" else 2]
    columns, values = _at(addresses[1], slots, "int32"), _at(addresses[2], slots, storage_dtype(dtype))
    if layout == "coo":
        return _at(addresses[0], slots, "int32"), columns, values
    if layout == "csr":
        return np.repeat(np.arange(rows), np.diff(_at(addresses[0], rows + 1, "int32"))), columns, values
    height = sizes[4]
    lengths = np.diff(_at(addresses[0], -(-rows // height) + 1, "int32"))
    entry_rows = np.repeat(np.arange(len(lengths)), lengths) * height + np.arange(slots) % height
    return entry_rows[columns >= 0], columns[columns >= 0], values[columns >= 0]


class _Routine:
    buffer = np.zeros(0)

    def __init__(self, device, matrix, *description):
        self._device, self._entries, self._description = device, matrix, description

    def __call__(self, stream, *operands):
        self._run(*self._entries, *self._description, *operands)
        self._device.clock_us += self._device.vendor_us


def _dense(address, dense, dtype):
    flat = _at(address, (dense.rows - 1) * dense.stride + dense.width, storage_dtype(dtype))
    return np.lib.stride_tricks.as_strided(flat, dense[:2], (dense.stride * flat.itemsize, flat.itemsize))


class Spmv(_Routine):
    def _run(self, rows, columns, values, shape, dtype, algorithm, x, y, alpha, beta):
        x, y = _at(x, shape[1], dtype), _at(y, shape[0], dtype)
        y[:] = alpha * np.bincount(rows, values * x[columns], len(y)) + (beta * y if beta else 0)


class Spmm(_Routine):
    def _run(self, rows, columns, values, x_form, y_form, dtype, algorithm, x, passed, y):
        values, sums = _at(passed, len(rows), values.dtype) if passed else values, np.zeros(y_form[:2])
        np.add.at(sums, rows, widened(values)[:, None] * widened(_dense(x, x_form, dtype))[columns])
        _dense(y, y_form, dtype)[:] = narrowed(sums, dtype)


class Sddmm(_Routine):
    def _run(self, rows, columns, _, q_form, k_form, dtype, q, k, scores):
        products = widened(_dense(q, q_form, dtype))[rows] * widened(_dense(k, k_form, dtype))[columns]
        _at(scores, len(rows), storage_dtype(dtype))[:] = narrowed(products.sum(axis=1), dtype)


class Gemm:
    def __init__(self, device, dtype, m, n, k, transpose_a, transpose_b):
        self._device, self._dtype = device, dtype
        self._shapes = [(m, k, "CF"[transpose_a]), (k, n, "CF"[transpose_b]), (m, n, "C")]

    def __call__(self, stream, *values):
        *addresses, alpha, beta = values
        a, b, c = (
            _at(at, rows * cols, self._dtype).reshape(rows, cols, order=order)
            for at, (rows, cols, order) in zip(addresses, self._shapes, strict=True)
        )
        c[:] = (alpha * (a @ b) if alpha else 0) + (beta * c if beta else 0)
        self._device.clock_us += self._device.vendor_us
