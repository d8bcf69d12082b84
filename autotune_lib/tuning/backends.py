"""Our back end for Kernel Tuner. It runs the very binaries that calls run, and all of a configuration's launches."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from kernel_tuner.backends import backend as kernel_tuners

from autotune_lib.gpu import driver
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.launcher import addresses
from autotune_lib.matrix.csr import Array, to_host
from autotune_lib.specs.steps import KernelLaunch


@cache
def prepare_backend(backend: str) -> None:
    """Fails now for what would otherwise be written down as the failure of every configuration."""
    if backend == "c" and not shutil.which("g++"):
        raise GpuError("a kernel in C needs g++ on the PATH")
    if backend == "pycuda" and not find_spec("pycuda"):
        raise GpuError("`backend: pycuda` needs autotune_lib[pycuda]")
    if backend == "cupy":
        from kernel_tuner.backends import cupy

        # Each tune_kernel call asks for this description of the machine, which takes longer than most searches.
        if hasattr(cupy, "get_runtime_info"):
            cupy.get_runtime_info = cache(cupy.get_runtime_info)
        # CuPy cuts a card's UUID at its first zero byte, and Kernel Tuner then refuses that card.
        cupy.uuid = SimpleNamespace(UUID=lambda bytes: _whole_uuid(cupy.cp.cuda.runtime.getDevice()))


def _whole_uuid(index: int) -> str:
    return driver.visible_gpus()[index].uuid.removeprefix("GPU-")


class Backend(kernel_tuners.Backend):
    """The stream, events and memory are those of `inner`, Kernel Tuner's own back end for CuPy, PyCUDA or C.

    `load` takes the place of its compiler, and returns what launches the current configuration.
    """

    def __init__(self, inner: Any, name: str, device: Device, load: Callable[[], Callable[[], None]]) -> None:
        self._inner, self._name, self._device, self._load = inner, name, device, load
        self.observers, self.env, self.max_threads = inner.observers, inner.env, inner.max_threads
        self.launch: Callable[[], None] = lambda: None
        self.repeated: Callable[[int], None] | None = None  # what Kernel Tuner runs after the launch that is checked

    @property
    def stream(self) -> int:
        if self._name == "c":
            return 0
        return self._inner.stream.handle if self._name == "pycuda" else self._inner.stream.ptr

    def compile(self, kernel_instance: Any) -> Callable[[], None]:
        self.launch, self.repeated = self._load(), None
        return self.launch

    def run_kernel(self, *_: Any) -> None:
        started = time.perf_counter()
        self.repeated(self.stream) if self.repeated else self.launch()
        self._inner.last_result = (time.perf_counter() - started) * 1e3  # its `time` for C, which we do not use

    def start_event(self) -> None:
        self._inner.start_event()

    def stop_event(self) -> None:
        self._inner.stop_event()

    def kernel_finished(self) -> bool:
        return self._inner.kernel_finished()

    def synchronize(self) -> None:
        self._inner.synchronize()

    def _has_no_arguments(self, *_: Any) -> None:
        raise NotImplementedError("the launches hold their own operands, so `tune_kernel` gets no arguments")

    ready_argument_list = memset = memcpy_dtoh = memcpy_htod = refresh_memory = _has_no_arguments

    def launches(
        self, steps: Sequence[KernelLaunch], arguments: Sequence[Sequence[Any]], constants: Mapping[str, Array]
    ) -> Callable[[], None]:
        """Returns what launches these kernels in turn. `constants` are copied to constant memory now, by symbol."""
        inner, modules, calls = self._inner, dict[Any, Any](), []
        for (unit, geometry), values in zip(steps, arguments, strict=True):
            binary = self._device.binary(*unit)
            if binary.path not in modules:
                modules[binary.path] = inner.current_module = self._module(binary.path)
                on_host = {binary.lowered[f"&{name}"]: to_host(each) for name, each in constants.items()}
                inner.copy_constant_memory_args(on_host)
            function = modules[binary.path].get_function(binary.lowered[unit.kernel])
            self._allow_shared(function, geometry.shared_bytes)
            # Addresses, as integers, suit both back ends and make Kernel Tuner copy nothing.
            # Each call holds `modules`, so that its function stays loaded.
            calls.append((function, inner.ready_argument_list(addresses(self._device, values)), geometry, modules))

        def launch() -> None:
            for function, ready, geometry, _ in calls:
                inner.copy_shared_memory_args({"size": geometry.shared_bytes})
                inner.run_kernel(function, ready, geometry.block, geometry.grid)

        return launch

    def _module(self, path: Any) -> Any:
        if self._name == "pycuda":
            from pycuda.driver import module_from_file

            return module_from_file(str(path))
        return self._device.module(path)

    def _allow_shared(self, function: Any, size_bytes: int) -> None:
        if size_bytes and self._name == "pycuda":
            from pycuda.driver import function_attribute

            function.set_attribute(function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, size_bytes)
        elif size_bytes and size_bytes > function.max_dynamic_shared_size_bytes:  # CuPy gives plans the same function
            function.max_dynamic_shared_size_bytes = size_bytes
