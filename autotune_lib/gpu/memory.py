"""Owns the library's memory on one GPU.

The rule is that memory is never handed out again while queued work may use it. Every block is freed in order on one
stream. Whoever lets go of memory first makes that stream wait for their last launch, so neither the host nor the
callers' streams wait for anything. A graph may replay at any time, so it holds on to its memory: see `captures`.
"""

import gc
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.context import Context, Event, at_end_of
from autotune_lib.gpu.driver import GpuError, checked

CHUNK_BYTES = 2**25  # the driver grows and shrinks a pool in such steps
_ATTRIBUTE = driver.CUmemPool_attribute
_NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
_IDLE_WITHIN_S, _POLL_S = 0.0003, 0.002
_LEAST_BYTES, _SIZE_BITS, _MOST_IDLE_BYTES = 2**16, 4, 2**28  # sizes of temporaries are rounded up, so that they recur


class Block:
    """Stands for one allocation, which is freed when this is dropped."""


class Pool(ABC):
    """A source of GPU memory. Use it with the context entered."""

    def __init__(self, memory: "Memory") -> None:
        self._memory = memory

    def allocate(self, size_bytes: int, stream: int) -> tuple[int, Block] | None:
        """Returns an address for work on `stream` and the `Block` that owns it, or None if the GPU is full."""
        status, pointer = self._take(size_bytes, stream)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        address, block = int(checked((status, pointer))), Block()
        at_end_of(block, self._memory.free, self, address)
        return address, block

    def has_surplus(self) -> bool:
        return self.free_bytes() >= 2 * CHUNK_BYTES

    @abstractmethod
    def _take(self, size_bytes: int, stream: int) -> tuple[Any, Any]:
        """The driver's status, and the pointer."""

    @abstractmethod
    def give_back(self, address: int, stream: int) -> None:
        """The block may be used again once `stream` has done what is queued on it now."""

    @abstractmethod
    def used_bytes(self) -> int: ...

    @abstractmethod
    def free_bytes(self) -> int:
        """Returns the bytes that the pool has reserved but not handed out."""

    @abstractmethod
    def trim(self) -> None: ...


class DriverPool(Pool):
    """One of the driver's stream-ordered pools."""

    def __init__(self, memory: "Memory") -> None:
        """Unused memory beyond one chunk goes back to the driver, where other libraries can have it."""
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = memory.context.index
        super().__init__(memory)
        self._handle = checked(driver.cuMemPoolCreate(properties))
        settings = {
            _ATTRIBUTE.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: driver.cuuint64_t(CHUNK_BYTES),
            # Otherwise a new block could be one still in use, and its stream would wait for a caller's kernel.
            _ATTRIBUTE.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 0,
        }
        for attribute, value in settings.items():
            checked(driver.cuMemPoolSetAttribute(self._handle, attribute, value))

    def used_bytes(self) -> int:
        return self._count(_ATTRIBUTE.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)

    def free_bytes(self) -> int:
        return self._count(_ATTRIBUTE.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) - self.used_bytes()

    def _count(self, attribute: Any) -> int:
        return int(checked(driver.cuMemPoolGetAttribute(self._handle, attribute)))

    def _take(self, size_bytes: int, stream: int) -> tuple[Any, Any]:
        return driver.cuMemAllocFromPoolAsync(size_bytes, self._handle, stream)

    def give_back(self, address: int, stream: int) -> None:
        checked(driver.cuMemFreeAsync(address, stream))

    def trim(self) -> None:
        checked(driver.cuMemPoolTrimTo(self._handle, 0))


class PlainPool(Pool):
    """Serves a GPU without stream-ordered pools. cuMemFree waits for the whole device, so frees are batched."""

    def __init__(self, memory: "Memory") -> None:
        super().__init__(memory)
        self._used: dict[int, int] = {}  # the size at each address
        self._unused: dict[int, int] = {}

    def used_bytes(self) -> int:
        return sum(self._used.copy().values())

    def free_bytes(self) -> int:
        return sum(self._unused.copy().values())

    def _take(self, size_bytes: int, stream: int) -> tuple[Any, Any]:
        if self.has_surplus():
            self.trim()
        status, pointer = driver.cuMemAlloc(size_bytes)
        if not status:
            self._used[int(pointer)] = size_bytes
        return status, pointer

    def give_back(self, address: int, stream: int) -> None:
        self._unused[address] = self._used.pop(address)

    def trim(self) -> None:
        # `pop` ensures that only one thread frees each block.
        taken = [address for address in self._unused.copy() if self._unused.pop(address, 0)]
        self._memory.wait_for_frees()
        for address in taken:
            checked(driver.cuMemFree(address))


class Temporaries:
    """Hands blocks out again within one set-up, whose work is all on one stream. That is quicker than a `Pool`.

    An array that outlives the set-up keeps its block, which is then freed like any other.
    """

    def __init__(self, allocate: Callable[[int], tuple[int, Block]]) -> None:
        self._allocate = allocate
        self._idle: dict[int, list[tuple[int, Block]]] | None = {}  # by size. None once the set-up has ended
        # Holds the blocks in use. Otherwise the garbage collector would free a block whose array is in a reference
        # cycle, and then hand the freed block back to us.
        self._lent: set[Block] = set()

    def allocate(self, size_bytes: int) -> tuple[int, object]:
        step = max(_LEAST_BYTES, 1 << size_bytes.bit_length() >> _SIZE_BITS)
        size_bytes, idle = -(-max(1, size_bytes) // step) * step, self._idle or {}
        try:
            found = idle[size_bytes].pop()
        except LookupError:
            if size_bytes > _LEAST_BYTES and self.free_bytes() > _MOST_IDLE_BYTES:
                self.trim()
            found = self._allocate(size_bytes)
        self._lent.add(found[1])
        return found[0], _Loan(self, size_bytes, found)

    def take_back(self, size_bytes: int, found: tuple[int, Block]) -> None:
        self._lent.discard(found[1])
        if (idle := self._idle) is not None:
            idle.setdefault(size_bytes, []).append(found)

    def free_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in (self._idle or {}).copy().items())

    def trim(self) -> None:
        if idle := self._idle:
            idle.clear()

    def close(self) -> None:
        self._idle = None
        self._lent.clear()


class _Loan:
    __slots__ = ("_lender", "_terms")

    def __init__(self, lender: Temporaries, *terms: Any) -> None:
        self._lender, self._terms = lender, terms

    def __del__(self) -> None:
        self._lender.take_back(*self._terms)


class Memory:
    """Orders all frees on one stream, after the work that may use the blocks. Create it with the context entered."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.working: dict[int, Event] = {}  # the streams that are now setting something up, with an event for each
        self._freeing = int(checked(driver.cuStreamCreate(_NON_BLOCKING)))
        # `_follower` is a blocking stream, so its work waits for the default stream. Using the default stream directly
        # would invalidate captures on blocking streams.
        self._follower, self._after_default = int(checked(driver.cuStreamCreate(0))), Event()
        self._wake, self._is_watched = SimpleQueue[None](), False
        threading.Thread(target=self._watch, name="autotune_lib memory", daemon=True).start()

    def after_default_stream(self) -> Event:
        self._after_default.record(self._follower)
        return self._after_default

    def free_only_after(self, events: Iterable[Event], default_stream: bool) -> None:
        """Makes later frees wait for the events and, with `default_stream`, for the work now queued on that stream."""
        with suppress(GpuError), self.context.entered():  # a forked process, or a faulted one, has nothing to free
            for event in [*events, self.after_default_stream()] if default_stream else events:
                event.hold_back(self._freeing)

    def free(self, pool: Pool, address: int) -> None:
        with suppress(GpuError), self.context.entered():
            for stream, event in self.working.copy().items():
                event.record(stream)
                event.hold_back(self._freeing)
            pool.give_back(address, self._freeing)
            if not self._is_watched and pool.has_surplus() and not self._release_within(_IDLE_WITHIN_S):
                self._is_watched = True
                self._wake.put(None)

    def wait_for_frees(self) -> None:
        """Waits for the queued frees. Pools release their surplus only here, or when the device is synchronised."""
        checked(driver.cuStreamSynchronize(self._freeing))

    def has_freed_all(self) -> bool:
        """Whether the freeing stream is idle, which means that all launches on dropped memory have ended."""
        return driver.cuStreamQuery(self._freeing)[0] != driver.CUresult.CUDA_ERROR_NOT_READY

    def _release_within(self, time_s: float) -> bool:
        deadline = time.perf_counter() + time_s
        while not self.has_freed_all():
            if time.perf_counter() > deadline:
                return False
        self.wait_for_frees()
        return True

    def _watch(self) -> None:
        """Runs in a thread, and releases memory that was dropped while in use, without waiting for our next call."""
        while True:
            self._wake.get()
            with suppress(GpuError), self.context.entered():
                while not self._release_within(0):
                    time.sleep(_POLL_S)
                self._is_watched = False
                self.wait_for_frees()  # covers frees that were queued just before the flag was cleared


def empty_callers_caches() -> None:
    """Frees what Python, CuPy and torch hold without using it. Call it with the context entered."""
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
