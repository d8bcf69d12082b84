"""The emulated device, and an array type that lives on it."""

import ctypes
import math
import os
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partialmethod
from types import SimpleNamespace

import numpy as np

from autotune_lib import paths
from autotune_lib.gpu.arrays import Library, View
from autotune_lib.gpu.compiler import PLAIN
from autotune_lib.gpu.driver import Gpu, GpuError, Limits
from autotune_lib.gpu.kernel import Function
from tests.emulation.compiler import Module, OwnModule, binary_of

# The shared memory of a block, and L2: as on an H100, or with EMULATED_CARD=small as on an RTX 3090.
_SHARED_BYTES, _L2_BYTES = {"large": (232448, 50 * 2**20), "small": (101376, 6 * 2**20)}[
    os.environ.get("EMULATED_CARD", "large")
]
GPU = Gpu(0, "Emulated GPU", "GPU-emulated", multiprocessors=2, max_shared_bytes=_SHARED_BYTES, l2_bytes=_L2_BYTES)
LIMITS = Limits(32, 1024, 2048, 65536, _SHARED_BYTES + 29696, _SHARED_BYTES + 1024, _L2_BYTES, GPU.multiprocessors)


@cache
def _loaded(source, name, build):
    binary = binary_of(source, name, build)
    return Function(Module(binary.path).get_function(binary.lowered[name]).launch, None, binary)


class EmulatedDevice:
    """Its clock counts threads, so the same search always has the same winner."""

    gpu, xp, stream, lasting_streams = GPU, np, 7, (0, 7)
    can_overlap = False

    def __init__(self):
        self.clock_us = 0.0
        self.vendor_us = 1000.0
        self.capturing = self.faulted = False
        self.compiled = {}  # source -> the thread that first asked for it
        self.timed = 0
        self.slowdown = 1

    @property
    def binary_cache(self):
        return paths.cache_folder() / "binaries"

    def versions(self):
        return {"driver": "emulated"}

    def limits(self):
        return LIMITS

    def is_current(self):
        return True

    def is_capturing(self, stream):
        return self.capturing

    def synchronize(self):
        if self.faulted:
            raise GpuError("the context is lost")

    def setup(self):
        return nullcontext()

    current = setup

    def free_only_after(self, events, default_stream):
        pass

    def keep_for_capture(self, stream, thing):
        pass

    def wait_for(self, stream):
        assert not self.capturing or stream == self.stream

    hold = wait_for

    def mailbox(self):
        return EmulatedMailbox(self)

    def stopwatch(self):
        return EmulatedStopwatch(self)

    def free_idle_temporaries(self):
        pass

    def keep(self, array):
        return np.array(array, order="C")

    def zeros(self, size_bytes):
        return np.zeros(max(1, size_bytes), "uint8")

    def counted(self, launch, count):
        launch((counts := np.zeros(count, "int32")).ctypes.data)
        return counts.tolist()

    def empty(self, count, dtype):
        return np.full(count, -7, dtype)

    def copy(self, to, source, size_bytes, stream):
        ctypes.memmove(to, source, size_bytes)
        self.clock_us += 1

    def address(self, array):
        return array.ctypes.data

    def binary(self, source, name, build=PLAIN):
        return binary_of(source, name, build)

    module = Module

    def compile(self, source, name, build=PLAIN):
        self.compiled.setdefault(source, threading.current_thread())
        return _loaded(source, name, build)

    def is_loaded(self, source, name):
        return source in self.compiled

    def load_apart(self, function):
        return OwnModule(function.binary)

    def allow_shared(self, function, size_bytes):
        assert size_bytes <= GPU.max_shared_bytes

    def prepare_launch(self, function, geometry, arguments):
        return SimpleNamespace(), lambda: self._enqueue(function, geometry, arguments)

    def _enqueue(self, function, geometry, arguments):
        counts = (ctypes.c_uint * 6)(*geometry.grid, *geometry.block)
        self.clock_us += self.slowdown * (1 + math.prod(counts) / 1000)
        if failure := function.handle(arguments, counts, geometry.shared_bytes):
            self.faulted = failure == b"trap"
            raise GpuError(failure.decode())

    def chain(self, calls):
        """Like the driver, it copies each launch's arguments."""
        nodes = []
        for launch, operands in calls:
            function, geometry, pointers = launch.described(*operands)
            copies = [ctypes.create_string_buffer(ctypes.string_at(each, 8)) for each in pointers]
            nodes.append((function, geometry, (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies)), copies))
        return SimpleNamespace(replay=lambda stream, held=calls: [self._enqueue(*node[:3]) for node in nodes])

    def repeats_of(self, replay, count, stream):
        return EmulatedGraph(self, replay, count)

    def graph_of(self, launch, count, stream):
        return EmulatedGraph(self, lambda: launch(stream))


class EmulatedMailbox:
    def __init__(self, device):
        self._device = device

    def request(self, source, size_bytes, stream):
        self._contents, self._stream = ctypes.string_at(source, size_bytes), stream

    def receive(self, target):
        self._device.wait_for(self._stream)
        ctypes.memmove(target.ctypes.data, self._contents, target.nbytes)

    def release(self):
        del self._contents


class EmulatedStopwatch:
    def __init__(self, device):
        self._device = device

    def start(self, stream):
        assert not self._device.capturing
        self._device.timed += 1
        self._start = self._device.clock_us

    def stop(self, stream):
        self._elapsed = round(self._device.clock_us - self._start, 6)

    def has_started(self):
        return False

    def has_stopped(self):
        return True

    def elapsed_us(self):
        return self._elapsed


class EmulatedGraph:
    def __init__(self, device, launch, count=1):
        before = device.clock_us
        launch()
        self._time_us, self.sustained_us = round((device.clock_us - before) / count, 6), []

    def time_us(self):
        return self._time_us

    def running(self, context):
        return nullcontext()


@dataclass
class DeviceArray:
    memory: np.ndarray

    def __getitem__(self, index):
        return DeviceArray(self.memory[index])

    def __setitem__(self, index, other):
        self.memory[index] = getattr(other, "memory", other)

    def _applied(self, function, other):
        return DeviceArray(function(self.memory, getattr(other, "memory", other)))

    __add__, __sub__ = partialmethod(_applied, np.add), partialmethod(_applied, np.subtract)
    __mul__, __truediv__ = partialmethod(_applied, np.multiply), partialmethod(_applied, np.divide)
    __eq__ = partialmethod(_applied, np.equal)

    @property
    def ndim(self):
        return self.memory.ndim

    @property
    def shape(self):
        return self.memory.shape

    @property
    def dtype(self):
        return self.memory.dtype

    def get(self):
        return self.memory.copy()


class DeviceArrays(Library):
    name = "emulated"

    def view(self, array):
        memory = array.memory
        return View(memory.ctypes.data, memory.shape, memory.dtype, GPU.index, memory.strides)

    def empty(self, like, shape, dtype=None):
        dtype = np.dtype(dtype or like.dtype)
        return DeviceArray(np.full(shape, np.nan if dtype.kind == "f" else 77, dtype))

    def contiguous(self, array):
        return DeviceArray(array.memory.copy(order="C"))
