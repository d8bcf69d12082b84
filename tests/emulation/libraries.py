"""Stand-ins for Kernel Tuner's CuPy back end and for cuSPARSE."""

import ctypes
from types import SimpleNamespace

import numpy as np

from autotune_lib.gpu.device import Geometry
from autotune_lib.gpu.launcher import launcher


def tuner_backend(emulated):
    from kernel_tuner.backends.backend import GPUBackend

    class Backend(GPUBackend):
        name, max_threads, smem_size = emulated.gpu.model, 1024, 0
        stream = SimpleNamespace(ptr=emulated.stream)

        def __init__(self, device, iterations, compiler_options, observers):
            self.observers, self.env, self.units = observers, {}, {}
            for observer in observers:
                observer.register_device(self)

        def ready_argument_list(self, arguments):
            return arguments

        def compile(self, instance):
            self.func = SimpleNamespace(function=emulated.compile(instance.kernel_string, instance.name))
            return self.func

        def copy_shared_memory_args(self, smem_args):
            self.smem_size = smem_args["size"]

        def run_kernel(self, func, gpu_args, threads, grid, stream=None):
            launcher(emulated, func.function, Geometry(grid[0], threads[0], self.smem_size), 0, gpu_args, "")()

        def kernel_finished(self, *_):
            return True

        start_event = stop_event = synchronize = memset = memcpy_dtoh = memcpy_htod = kernel_finished
        copy_constant_memory_args = copy_texture_memory_args = kernel_finished

    return Backend


def _at(address, count, dtype):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


def describe_matrix(layout, sizes, addresses, dtype):
    """Decodes the layouts as cuSPARSE documents them, into rows, columns and values."""
    rows, slots = sizes[0], sizes[3 if layout == "sell" else 2]
    columns, values = _at(addresses[1], slots, "int32"), _at(addresses[2], slots, dtype)
    if layout == "coo":
        return _at(addresses[0], slots, "int32"), columns, values
    if layout == "csr":
        return np.repeat(np.arange(rows), np.diff(_at(addresses[0], rows + 1, "int32"))), columns, values
    height = sizes[4]
    lengths = np.diff(_at(addresses[0], -(-rows // height) + 1, "int32"))
    entry_rows = np.repeat(np.arange(len(lengths)), lengths) * height + np.arange(slots) % height
    return entry_rows[columns >= 0], columns[columns >= 0], values[columns >= 0]


class VendorSpmv:
    buffer = np.zeros(0)

    def __init__(self, device, matrix, shape, dtype, algorithm):
        self._device, self._entries, self._shape, self._dtype = device, matrix, shape, dtype

    def __call__(self, stream, x, y, alpha, beta):
        rows, columns, values = self._entries
        x, y = _at(x, self._shape[1], self._dtype), _at(y, self._shape[0], self._dtype)
        y[:] = alpha * np.bincount(rows, values * x[columns], len(y)) + (beta * y if beta else 0)
        self._device.clock_us += self._device.vendor_us
