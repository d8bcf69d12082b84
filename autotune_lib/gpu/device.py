"""One GPU: its context, the memory of matrices and formats, compilation and launches."""

import ctypes
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from autotune_lib.gpu.driver import (
    Gpu,
    GpuError,
    Limits,
    checked,
    driver_version,
    is_capturing,
    limits_of,
    visible_gpus,
)
from autotune_lib.gpu.graph import Graph
from autotune_lib.gpu.stopwatch import Stopwatch

COMPILER_OPTIONS = ("--std=c++17",)
_HOLD = 'extern "C" __global__ void hold(long long n) { for (long long start = clock64(); clock64() - start < n;); }'
_CYCLES_EACH_US = 2000
SPARE_BYTES = 2**25  # that a pool may hold unused: allocating anew takes longer than setting up a small matrix
_MAX_GRID, _MAX_THREADS = (2**31 - 1, 65535, 65535), 1024


class CompileError(GpuError):
    """A kernel's source does not compile."""


@dataclass(frozen=True)
class Geometry:
    blocks: int | tuple[int, ...]
    threads: int | tuple[int, ...]
    shared_bytes: int = 0

    @property
    def grid(self) -> tuple[int, ...]:
        return _three(self.blocks)

    @property
    def block(self) -> tuple[int, ...]:
        return _three(self.threads)

    def fits(self, gpu: Gpu) -> bool:
        within = all(0 < count <= most for count, most in zip(self.grid, _MAX_GRID, strict=True))
        return within and math.prod(self.block) <= _MAX_THREADS and self.shared_bytes <= gpu.max_shared_bytes


def _three(counts: int | tuple[int, ...]) -> tuple[int, ...]:
    return (counts, 1, 1) if isinstance(counts, int) else (*counts, 1, 1, 1)[:3]


@dataclass(frozen=True)
class Function:
    handle: Any
    owner: Any  # keeps the module loaded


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


class _Workplace(threading.local):
    """Where a thread's array work goes while it is inside `setup` or `aside`."""

    stream: Any = None
    kept: Any = None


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
        self._side_pools: set[Any] = set()
        self._functions: dict[str, Function] = {}
        self._setup_lock, self._workplace = threading.Lock(), _Workplace()
        with self.current():
            self._stream = cupy.cuda.Stream(non_blocking=True)

    @property
    def stream(self) -> int:
        """The stream of this thread's array work."""
        return (self._workplace.stream or self._stream).ptr

    @property
    def binary_cache(self) -> Path:
        return Path(os.environ.get("CUPY_CACHE_DIR") or Path.home() / ".cupy" / "kernel_cache")

    def versions(self) -> dict[str, str]:
        return {
            "driver": driver_version(),
            "nvrtc": ".".join(map(str, self.xp.cuda.nvrtc.getVersion())),
            "cupy": self.xp.__version__,
        }

    def limits(self) -> Limits:
        return limits_of(self.gpu)

    def is_current(self) -> bool:
        return int(driver.cuCtxGetCurrent()[1]) == self._context_address

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    @contextmanager
    def relaxed(self) -> Iterator[None]:
        """Like `current`. In it, allocating and reading events do not spoil a graph that any thread is capturing."""
        with self.current():
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            previous_mode = checked(driver.cuThreadExchangeStreamCaptureMode(mode))
            try:
                yield
            finally:
                driver.cuThreadExchangeStreamCaptureMode(previous_mode)

    def is_capturing(self, stream: int) -> bool:
        with self.current():
            return is_capturing(stream)

    def synchronize(self) -> None:
        checked(driver.cuCtxSynchronize())

    def wait_for(self, stream: int) -> None:
        checked(driver.cuStreamSynchronize(stream))

    @contextmanager
    def setup(self) -> Iterator[None]:
        """Array work on our own stream and pools, finished when the block ends.

        It starts by waiting for the device. That orders it after whatever wrote its inputs, and makes it safe to
        reuse the memory of a dropped plan, whose last kernel may have run on any stream.
        """
        if self._workplace.stream:
            yield
            self._workplace.stream.synchronize()
            return
        with self._setup_lock, self.current():
            self.synchronize()
            with self._working(self._stream, self._scratch, self._kept):
                yield
            for pool in (self._scratch, self._kept):
                if pool.free_bytes() > SPARE_BYTES:
                    pool.free_all_blocks()
            self._trim_side_pools()

    @contextmanager
    def aside(self, trim: bool = True) -> Iterator[None]:
        """Like `setup`, but it waits for no other stream or thread at its start. Its inputs must be finished.

        New pools hold no freed memory, so there is nothing to wait for. `trim` gives unused memory back at the end.
        """
        pools = self.xp.cuda.MemoryPool(), self.xp.cuda.MemoryPool()
        with self.relaxed():
            try:
                with self._working(self.xp.cuda.Stream(non_blocking=True), *pools):
                    yield
            finally:
                self._side_pools.update(pools)
            if trim:
                self._trim_side_pools()

    def setup_beside(self, stream: int) -> AbstractContextManager[None]:
        """Like `setup`, for a little memory that launches on `stream` need, even while that records a graph."""
        return self.setup() if self._workplace.stream or not self.is_capturing(stream) else self.aside(trim=False)

    @contextmanager
    def _working(self, stream: Any, scratch: Any, kept: Any) -> Iterator[None]:
        place = self._workplace
        outer, place.stream, place.kept = (place.stream, place.kept), stream, kept
        try:
            with stream, self.xp.cuda.using_allocator(scratch.malloc):
                yield
            stream.synchronize()
        finally:
            place.stream, place.kept = outer

    def _trim_side_pools(self) -> None:
        """A pool is held until it is empty. Without it, an array would be freed wherever it is dropped."""
        for pool in self._side_pools.copy():
            pool.free_all_blocks()
            if not pool.total_bytes():
                self._side_pools.discard(pool)

    def keep(self, array: Any) -> Any:
        """A copy of `array` in long-lived memory. Call it inside `setup`."""
        with self.xp.cuda.using_allocator(self._workplace.kept.malloc):
            return self.xp.array(array, order="C")

    def zeros(self, size_bytes: int) -> Any:
        """Zeroed long-lived memory. Call it inside `setup`."""
        with self.xp.cuda.using_allocator(self._workplace.kept.malloc):
            return self.xp.zeros(max(1, size_bytes), "uint8")

    def empty(self, count: int, dtype: str) -> Any:
        """Long-lived memory. Call it inside `setup`."""
        return self.xp.ndarray(count, dtype, self._workplace.kept.malloc(count * np.dtype(dtype).itemsize))

    def kept_bytes(self) -> int:
        return sum(pool.used_bytes() for pool in (self._kept, *self._side_pools.copy()))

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

    def is_loaded(self, source: str) -> bool:
        return source in self._functions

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
        config = _LaunchConfig(geometry.grid, geometry.block, geometry.shared_bytes, stream)
        handle = ctypes.c_void_p(int(function.handle))
        return partial(self._launch, ctypes.byref(config), handle, ctypes.byref(arguments), None)

    def record(self, launch: Callable[[int], None], count: int, stream: int) -> Graph:
        return Graph(launch, count, stream)

    def stopwatch(self) -> Stopwatch:
        return Stopwatch()

    def hold(self, time_us: float) -> None:
        """Keeps `stream` busy for at least about this long. Call it inside `setup`."""
        self.compile(_HOLD, "hold").owner[1]((1,), (1,), (np.int64(time_us * _CYCLES_EACH_US),))


@cache
def open_device(index: int) -> Device:
    gpus = visible_gpus()
    if index >= len(gpus):
        raise GpuError("no NVIDIA GPU is visible: `autotune doctor` says why")
    return Device(gpus[index])
