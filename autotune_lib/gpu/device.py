"""One GPU: where set-up work runs, the memory of matrices and formats, compilation and launches."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from autotune_lib.gpu import binary_cache, compiler
from autotune_lib.gpu.captures import capture_of
from autotune_lib.gpu.chain import Chain
from autotune_lib.gpu.context import DEFAULT_STREAMS, Context, Event
from autotune_lib.gpu.driver import (
    Gpu,
    GpuError,
    Limits,
    check_supported,
    checked,
    driver_version,
    has_memory_pools,
    is_capturing,
    limits_of,
    visible_gpus,
)
from autotune_lib.gpu.graph import CapturedGraph, Replays
from autotune_lib.gpu.kernel import Function, Geometry, OwnModule, launch_config
from autotune_lib.gpu.mailbox import Mailboxes
from autotune_lib.gpu.memory import Block, DriverPool, Memory, PlainPool, Pool, Temporaries, empty_callers_caches
from autotune_lib.gpu.stopwatch import Stopwatch

_HOLD = 'extern "C" __global__ void hold(long long n) { for (long long start = clock64(); clock64() - start < n;); }'
_CYCLES_EACH_US = 2000
_OLDEST_CUDA = (12, 4)
_HOPPER, _FIRST_DRIVER_TO_OVERLAP = 9, 12030
_CUPY_CACHE = "CUPY_CACHE_DIR"


class _Workplace(threading.local):
    """Holds the stream and the temporaries of a thread's array work while that thread is inside `setup`."""

    stream: Any = None
    temporaries: Temporaries


def _import_cupy(cache: Path) -> Any:
    """Imports CuPy even if its cache folder, the parent of `cache`, cannot be created. A plain import would fail."""
    named = os.environ.get(_CUPY_CACHE)
    if not binary_cache.is_writable(cache) and not os.path.isdir(cache.parent):
        os.environ[_CUPY_CACHE] = os.sep  # the root folder exists, and nothing will be written there
    try:
        return import_module("cupy")
    except ImportError as error:
        raise GpuError("CuPy cannot be imported: install autotune_lib[cuda13] or autotune_lib[cuda12]") from error
    finally:
        if named is None:
            os.environ.pop(_CUPY_CACHE, None)
        else:
            os.environ[_CUPY_CACHE] = named


class Device:
    capture_of, chain, event, repeats_of, stopwatch = staticmethod(capture_of), Chain, Event, Replays, Stopwatch

    def __init__(self, gpu: Gpu) -> None:
        check_supported(gpu)
        cupy = _import_cupy(self.binary_cache)
        if (found := compiler.nvrtc_version()) < _OLDEST_CUDA:
            raise GpuError("CUDA {}.{} is installed, but {}.{} or newer is needed".format(*found, *_OLDEST_CUDA))
        self.gpu, self.xp, self._context = gpu, cupy, Context(gpu.index)
        self.is_current = self._context.is_current
        is_recent = checked(driver.cuDriverGetVersion()) >= _FIRST_DRIVER_TO_OVERLAP
        # Whether a launch in a graph can overlap the one before it.
        self.can_overlap = is_recent and gpu.architecture >= _HOPPER
        # cuda.bindings builds objects that cost as much as the launch itself.
        self._launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx
        self._functions: dict[tuple[str, str, compiler.Build], Function] = {}
        self._compiling: dict[tuple[str, str, compiler.Build], threading.Lock] = {}
        self._idle_modules: dict[Path, list[Any]] = {}
        self._workplace, self._idle_streams, self._own_streams = _Workplace(), list[Any](), dict[int, Event]()
        # The default streams and, later, our own. None of them is ever destroyed or begins a capture.
        self.lasting_streams = set(DEFAULT_STREAMS)
        with self.current():
            self._memory, self.mailbox = Memory(self._context), Mailboxes().take
            # Two pools, so that a small array that stays never pins a large temporary block.
            pool = DriverPool if has_memory_pools(gpu) else PlainPool
            self._scratch, self._kept = pool(self._memory), pool(self._memory)
        self._side_pools: set[Temporaries] = set()  # one for each set-up that is under way

    @property
    def stream(self) -> int:
        """The stream of this thread's array work. Read it only inside `setup`."""
        return self._workplace.stream.ptr

    @property
    def binary_cache(self) -> Path:
        return Path(os.environ.get(_CUPY_CACHE) or Path.home() / ".cupy" / "kernel_cache") / "autotune_lib"

    def versions(self) -> dict[str, str]:
        return {
            "driver": driver_version(),
            "nvrtc": ".".join(map(str, compiler.nvrtc_version())),
            "cupy": self.xp.__version__,
        }

    def limits(self) -> Limits:
        return limits_of(self.gpu)

    def current(self) -> AbstractContextManager[None]:
        return self._context.entered()

    def stream_id(self, stream: int) -> int | None:
        """Returns the stream's id, which unlike its handle is never reused.

        Returns None during a capture, which the query would invalidate.
        """
        failure, capture = driver.cuStreamIsCapturing(stream)
        if not (failure or capture):
            failure, number = driver.cuStreamGetId(stream)
            if not failure:
                return int(number)
        return checked((failure,))

    def is_capturing(self, stream: int) -> bool:
        if stream in DEFAULT_STREAMS:
            return False
        with self.current():
            return is_capturing(stream)

    def keep_for_capture(self, stream: int, thing: object) -> None:
        """If `stream` is capturing, its graph keeps `thing` alive."""
        if stream not in DEFAULT_STREAMS:
            with self.current():
                if capture := capture_of(stream):
                    capture.keep(thing)

    def synchronize(self) -> None:
        """Waits for the whole GPU, which invalidates every thread's capture. Only tuning and benchmarks may do so."""
        checked(driver.cuCtxSynchronize())

    def wait_for(self, stream: int) -> None:
        """Waits for the work that is queued on a stream that is not capturing."""
        with self.current():
            # A blocking stream is capturing, and synchronising the default stream would invalidate that capture.
            if stream in DEFAULT_STREAMS and is_capturing(stream):
                self._memory.after_default_stream().wait()
            else:
                checked(driver.cuStreamSynchronize(stream))

    def free_only_after(self, events: Iterable[Event], default_stream: bool) -> None:
        self._memory.free_only_after(events, default_stream)

    @contextmanager
    def setup(self) -> Iterator[None]:
        """Array work on a stream and in memory of our own, finished when the block ends.

        It waits for no other stream or thread, so its inputs must be finished: see `wait_for`. Any thread may be
        capturing a graph meanwhile, this one too.
        """
        if self._workplace.stream:
            yield
            self._workplace.stream.synchronize()
            return
        cuda, place = self.xp.cuda, self._workplace
        with self.current(), self._borrowed_stream() as stream:
            callers = cuda.get_current_stream()  # `with stream` would not bring back one that was set with `use`
            self._side_pools.add(temporaries := Temporaries(partial(self._allocate, self._scratch)))
            place.temporaries = temporaries
            place.stream, self._memory.working[stream.ptr] = stream.use(), self._own_streams[stream.ptr]
            try:
                with cuda.using_allocator(partial(self._for_cupy, temporaries.allocate)):
                    yield
            except OSError:
                # If the disk is full, this switches CuPy to its in-memory cache.
                binary_cache.is_writable(self.binary_cache)
                raise
            finally:
                callers.use()
                finished = driver.cuStreamSynchronize(stream.ptr)
                del self._memory.working[stream.ptr]
                place.stream = None
                self._side_pools.remove(temporaries)
                temporaries.close()
            checked(finished)

    @contextmanager
    def _borrowed_stream(self) -> Iterator[Any]:
        try:
            stream = self._idle_streams.pop()
        except IndexError:
            stream = self.xp.cuda.Stream(non_blocking=True)
            self._own_streams[stream.ptr] = Event()
            self.lasting_streams.add(stream.ptr)
        try:
            yield stream
        finally:
            self._idle_streams.append(stream)

    def _allocate(self, pool: Pool, size_bytes: int) -> tuple[int, Block]:
        size_bytes = max(1, size_bytes)
        if not (found := pool.allocate(size_bytes, self.stream)):
            self.empty_caches()
            if not (found := pool.allocate(size_bytes, self.stream)):
                raise self.xp.cuda.memory.OutOfMemoryError(size_bytes, self.kept_bytes() + self._scratch.used_bytes())
        return found

    def _for_cupy(self, allocate: Callable[[int], tuple[int, object]], size_bytes: int) -> Any:
        address, owner = allocate(size_bytes)
        return self.xp.cuda.MemoryPointer(self.xp.cuda.UnownedMemory(address, size_bytes, owner, self.gpu.index), 0)

    def _long_lived(self, size_bytes: int) -> Any:
        return self._for_cupy(partial(self._allocate, self._kept), size_bytes)

    def empty_caches(self) -> None:
        """Gives back all the GPU's memory that we, CuPy and torch hold without using it."""
        with self.current():
            empty_callers_caches()
            for temporaries in self._side_pools.copy():
                temporaries.trim()
            self._memory.wait_for_frees()
            for pool in (self._scratch, self._kept):
                pool.trim()

    def free_idle_temporaries(self) -> None:
        """For a set-up that will not need temporaries of the same sizes again. Call it inside `setup`."""
        self._workplace.temporaries.trim()

    def keep(self, array: Any) -> Any:
        """A copy of `array` in long-lived memory. Call it inside `setup`."""
        with self.xp.cuda.using_allocator(self._long_lived):
            return self.xp.array(array, order="C")

    def is_kept(self, array: Any) -> bool:
        return isinstance(getattr(array.data.mem, "_owner", None), Block)

    def zeros(self, size_bytes: int) -> Any:
        """Zeroed long-lived memory. Call it inside `setup`."""
        array = self.empty(size_bytes := max(1, size_bytes), "uint8")
        checked(driver.cuMemsetD8Async(array.data.ptr, 0, size_bytes, self.stream))
        return array

    def counted(self, launch: Callable[[int], None], count: int) -> list[int]:
        """Calls `launch` with the address of a few 32-bit zeros, waits, and returns what they have become.

        Call it inside `setup`.
        """
        mailbox, counts, stream = self.mailbox(), np.empty(count, "int32"), self.stream
        checked(driver.cuMemsetD8Async(mailbox.counters, 0, counts.nbytes, stream))
        launch(mailbox.counters)
        mailbox.request(mailbox.counters, counts.nbytes, stream)
        mailbox.receive(counts)
        mailbox.release()
        return counts.tolist()

    def empty(self, count: int, dtype: str) -> Any:
        """Long-lived memory. Call it inside `setup`."""
        return self.xp.ndarray(count, dtype, self._long_lived(count * np.dtype(dtype).itemsize))

    def kept_bytes(self) -> int:
        return self._kept.used_bytes()

    def address(self, array: Any) -> int:
        return array.data.ptr

    @cached_property
    def _compiler_settings(self) -> tuple[str, list[Path]]:
        """The target, and the headers that a user's kernel finds under CuPy: CCCL's, CuPy's own and CUDA's."""
        from cuda.pathfinder import find_nvidia_header_directory

        bundled, toolkit = Path(self.xp.__file__).parent / "_core" / "include", find_nvidia_header_directory("cudart")
        cccl = [bundled / "cupy" / "_cccl" / name for name in ("cub", "thrust", "libcudacxx")]
        capability = int(self.xp.cuda.Device(self.gpu.index).compute_capability)
        return compiler.target_for(capability), [*cccl, bundled, *([Path(toolkit)] if toolkit else [])]

    def binary(self, source: str, name: str, build: compiler.Build = compiler.PLAIN) -> compiler.Binary:
        """Compiles the source, or takes its binary from the disk cache. Threads may compile concurrently."""
        return compiler.cached_binary(self.binary_cache, source, name, *self._compiler_settings, build)

    def module(self, path: Path) -> Any:
        """Loads a binary as a CuPy module. CuPy loads each file only once."""
        return self.xp.RawModule(path=str(path))

    def compile(self, source: str, name: str, build: compiler.Build = compiler.PLAIN) -> Function:
        """Compiles and loads a kernel once per process. A thread waits if another is compiling the same kernel."""
        if (key := (source, name, build)) not in self._functions:
            with self._compiling.setdefault(key, threading.Lock()), self.current():
                if key not in self._functions:
                    binary = self.binary(source, name, build)
                    kernel = self.module(binary.path).get_function(binary.lowered[name])
                    self._functions[key] = Function(driver.CUfunction(kernel.kernel.ptr), kernel, binary)
        return self._functions[key]

    def is_loaded(self, source: str, name: str) -> bool:
        return (source, name, compiler.PLAIN) in self._functions

    def load_apart(self, function: Function) -> OwnModule:
        """Returns a private module of the function's binary, reusing an idle one if it can. Call it inside `setup`."""
        idle, handle = self._idle_modules.setdefault(function.binary.path, []), None
        with suppress(IndexError):
            handle = idle.pop(0)
        if handle is not None and not self._memory.has_freed_all():  # the idle module's last launch may still be queued
            idle.append(handle)
            handle = None
        return OwnModule(function.binary, idle, handle)

    def allow_shared(self, function: Function, size_bytes: int) -> None:
        """Opts in to dynamic shared memory, which above 48 KiB a kernel does not get otherwise.

        The limit is only ever raised, because other plans use the same function.
        """
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if size_bytes > checked(driver.cuFuncGetAttribute(attribute, function.handle)):
            checked(driver.cuFuncSetAttribute(function.handle, attribute, size_bytes))

    def prepare_launch(self, function: Function, geometry: Geometry, arguments: Any) -> tuple[Any, Callable[[], int]]:
        """Returns a config whose `stream` the caller sets, and a call that launches in the current context.

        The call returns a status. `arguments` is a ctypes array of pointers to the arguments, read at each launch.
        """
        config, handle = launch_config(function, geometry), ctypes.c_void_p(int(function.handle))
        return config, partial(self._launch, ctypes.byref(config), handle, ctypes.byref(arguments), None)

    def graph_of(self, launch: Callable[[int], None], count: int, stream: int) -> CapturedGraph:
        """Captures `count` launches as a graph that replays on `stream`.

        Our own streams may be waited for at any time, so for those the capture runs on a temporary stream.
        """
        recorded = self.xp.cuda.Stream(non_blocking=True) if stream in self._own_streams else None
        return CapturedGraph(launch, count, stream, recorded.ptr if recorded else stream)

    def copy(self, target: int, source: int, size_bytes: int, stream: int) -> None:
        """Enqueues a copy, in which either address may be in host memory. Call it with the context current."""
        checked(driver.cuMemcpyAsync(target, source, size_bytes, stream))

    def hold(self, time_us: float) -> None:
        """Keeps `stream` busy for at least about this long. Call it inside `setup`."""
        self.compile(_HOLD, "hold").kernel((1,), (1,), (np.int64(time_us * _CYCLES_EACH_US),))


_opening = threading.Lock()


@cache
def _opened(index: int) -> Device:
    gpus = visible_gpus()
    if index >= len(gpus):
        raise GpuError("no NVIDIA GPU is visible: `autotune doctor` says why")
    return Device(gpus[index])


def open_device(index: int) -> Device:
    """Returns the GPU's only `Device`, even if several threads make the first call at once."""
    with _opening:
        return _opened(index)
