"""Brings a few numbers from a GPU to the host through pinned memory. Use it with the context current.

A copy to ordinary memory would block the host until the stream had reached it.
"""

import ctypes

import numpy as np
from cuda.bindings import driver

from autotune_lib.gpu.context import Event
from autotune_lib.gpu.driver import checked

_BYTES, _COUNTER_BYTES, _AT_ONCE = 4096, 256, 32


class Mailbox:
    """Pinned memory for one copy at a time. `counters` is the address of a little GPU memory that goes with it."""

    def __init__(self, pinned: int, counters: int, idle: list["Mailbox"]) -> None:
        self._pinned, self.counters, self._idle, self._event = pinned, counters, idle, Event()

    def request(self, source: int, size_bytes: int, stream: int) -> None:
        """Enqueues a copy of the GPU memory at `source`, and returns at once."""
        assert size_bytes <= _BYTES
        checked(driver.cuMemcpyAsync(self._pinned, source, size_bytes, stream))
        self._event.record(stream)

    def receive(self, target: np.ndarray) -> None:
        """Waits for the copy, but for nothing that was queued after it, and fills the packed array `target`."""
        self._event.wait()
        ctypes.memmove(target.ctypes.data, self._pinned, target.nbytes)

    def release(self) -> None:
        """Lets anyone use the mailbox again. Its copy must have been received."""
        self._idle.append(self)


class Mailboxes:
    """Pinning memory is slow, so mailboxes are allocated many at a time, reused and never freed."""

    def __init__(self) -> None:
        self._idle: list[Mailbox] = []
        self._add()

    def _add(self) -> None:
        pinned = int(checked(driver.cuMemAllocHost(_AT_ONCE * _BYTES)))
        counters = int(checked(driver.cuMemAlloc(_AT_ONCE * _COUNTER_BYTES)))
        self._idle += [Mailbox(pinned + n * _BYTES, counters + n * _COUNTER_BYTES, self._idle) for n in range(_AT_ONCE)]

    def take(self) -> Mailbox:
        while True:
            try:
                return self._idle.pop()
            except IndexError:
                self._add()
