"""One GPU: its context, the memory of matrices and formats, compilation and launches."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.driver import Gpu, GpuError, checked, driver_version, is_capturing, visible_gpus
from autotune_lib.gpu.graph import Graph

COMPILER_OPTIONS = ("--std=c++17",)


class CompileError(GpuError):
    """A kernel's source does not compile."""


@dataclass(frozen=True)
class Geometry:
    blocks: int
    threads: int
    shared_bytes: int = 0


@dataclass(frozen=True)
class Function:
    handle: Any
    owner: object  # keeps the module loaded


class _LaunchConfig(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Device:
    def __init__(self, gpu: Gpu) -> None:
        try:
            import cupy
        except ImportError as error:
            raise GpuError("CuPy cannot be imported: install autotune_lib[cuda13] or autotune_lib[cuda12]") from error
        self.gpu = gpu
        self.xp = cupy
        self._context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(gpu.index))))
        self._context_address = int(self._context)
        # cuda.bindings builds objects that cost as much as the launch itself.
        self._launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx
        # Held over launches that pass data through a workspace, so that two threads cannot mix theirs in one stream.
        self.sequence_lock = threading.Lock()
        # Two pools, so that a small array that stays never pins a large temporary block.
        self._scratch, self._kept = cupy.cuda.MemoryPool(), cupy.cuda.MemoryPool()
        self._functions: dict[str, Function] = {}
        self._setup_lock = threading.RLock()
        self._in_setup = False
        with self.current():
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self.stream: int = self._stream.ptr

    def versions(self) -> dict[str, str]:
        return {
            "driver": driver_version(),
            "nvrtc": ".".join(map(str, self.xp.cuda.nvrtc.getVersion())),
            "cupy": self.xp.__version__,
        }

    def is_current(self) -> bool:
        return int(driver.cuCtxGetCurrent()[1]) == self._context_address

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def is_capturing(self, stream: int) -> bool:
        with self.current():
            return is_capturing(stream)

    def synchronize(self) -> None:
        checked(driver.cuCtxSynchronize())

    @contextmanager
    def setup(self) -> Iterator[None]:
        """Array work on our own stream and pools, finished when the block ends.

        It starts by waiting for the device. That orders it after whatever wrote its inputs, and makes it safe to
        reuse the memory of a dropped plan, whose last kernel may have run on any stream.
        """
        with self._setup_lock:
            if self._in_setup:
                yield
                self._stream.synchronize()
                return
            with self.current(), self._stream, self.xp.cuda.using_allocator(self._scratch.malloc):
                self.synchronize()
                self._in_setup = True
                try:
                    yield
                    self._stream.synchronize()
                finally:
                    self._in_setup = False
                self._scratch.free_all_blocks()
                self._kept.free_all_blocks()

    @contextmanager
    def setup_beside(self, stream: int) -> Iterator[None]:
        """Like `setup`, for a little memory that launches on `stream` need, even while that records a graph."""
        if not self.is_capturing(stream):
            with self.setup():
                yield
            return
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self._setup_lock, self.current(), self._stream:
            previous_mode, usual_pool = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed)), self._kept
            self._kept = self.xp.cuda.MemoryPool()  # a new pool holds no freed memory, so there is nothing to wait for
            try:
                with self.xp.cuda.using_allocator(self._kept.malloc):
                    yield
                self._stream.synchronize()
            finally:
                self._kept = usual_pool
                driver.cuThreadExchangeStreamCaptureMode(previous_mode)

    def keep(self, array: Any) -> Any:
        """A copy of `array` in long-lived memory. Call it inside `setup`."""
        with self.xp.cuda.using_allocator(self._kept.malloc):
            return self.xp.array(array, order="C")

    def zeros(self, size_bytes: int) -> Any:
        """Zeroed long-lived memory. Call it inside `setup`."""
        with self.xp.cuda.using_allocator(self._kept.malloc):
            return self.xp.zeros(max(1, size_bytes), "uint8")

    def address(self, array: Any) -> int:
        return array.data.ptr

    def compile(self, source: str, name: str) -> Function:
        """Compiles once for each process, through CuPy's cache on disk. Threads may compile side by side."""
        if source not in self._functions:
            with self.current():
                try:
                    # The very call of Kernel Tuner's CuPy back end, so the binary that was timed is the one that runs.
                    module = self.xp.RawModule(code=source, options=COMPILER_OPTIONS, name_expressions=[name])
                    kernel = module.get_function(name)
                except self.xp.cuda.compiler.CompileException as error:
                    raise CompileError(f"{name} does not compile: {error}") from None
                self._functions[source] = Function(driver.CUfunction(kernel.kernel.ptr), (module, kernel))
        return self._functions[source]

    def allow_shared(self, function: Function, size_bytes: int) -> None:
        """Opts in to dynamic shared memory, which above 48 KiB a kernel does not get otherwise.

        The limit is only ever raised, because other plans use the same function.
        """
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if size_bytes > checked(driver.cuFuncGetAttribute(attribute, function.handle)):
            checked(driver.cuFuncSetAttribute(function.handle, attribute, size_bytes))

    def prepare_launch(self, function: Function, geometry: Geometry, stream: int, arguments: Any) -> Callable[[], int]:
        """A call that launches in the current context and returns the driver's status.

        `arguments` is a ctypes array of pointers to the arguments, which are read at each launch.
        """
        config = _LaunchConfig((geometry.blocks, 1, 1), (geometry.threads, 1, 1), geometry.shared_bytes, stream)
        handle = ctypes.c_void_p(int(function.handle))
        return partial(self._launch, ctypes.byref(config), handle, ctypes.byref(arguments), None)

    def record(self, launch: Callable[[int], None], count: int, stream: int) -> Graph:
        return Graph(launch, count, stream)


@cache
def open_device(index: int) -> Device:
    gpus = visible_gpus()
    if index >= len(gpus):
        raise GpuError("no NVIDIA GPU is visible: `autotune doctor` says why")
    return Device(gpus[index])
