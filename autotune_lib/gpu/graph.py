"""A CUDA graph of repeated launches: the only way to time a kernel of a few microseconds."""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.driver import checked

_QUEUE_DEPTH = 8


class Graph:
    def __init__(self, launch: Callable[[int], None], count: int, stream: int) -> None:
        self._count, self._stream = count, stream
        checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for _ in range(count):
                launch(stream)
        finally:
            captured = driver.cuStreamEndCapture(stream)
        graph = checked(captured)
        self._executable = checked(driver.cuGraphInstantiate(graph, 0))
        driver.cuGraphDestroy(graph)
        self._events = deque(checked(driver.cuEventCreate(0)) for _ in range(_QUEUE_DEPTH))
        weakref.finalize(self, _destroy, self._executable, self._events)

    def time_us(self) -> float:
        """The time of one launch. An untimed replay first warms the caches and hides the graph's own start-up."""
        start, end = self._events[0], self._events[1]
        self._replay_until(start)
        self._replay_until(end)
        checked(driver.cuEventSynchronize(end))
        return checked(driver.cuEventElapsedTime(start, end)) * 1e3 / self._count

    def keep_busy(self) -> None:
        """Tops up the queue of replays without waiting for any."""
        for _ in range(_QUEUE_DEPTH):
            if driver.cuEventQuery(self._events[0])[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
                return
            self._replay_until(self._events[0])
            self._events.rotate(-1)

    def drain(self) -> float:
        """Waits for what `keep_busy` has queued. Returns the time of a launch over the last replays."""
        checked(driver.cuStreamSynchronize(self._stream))
        elapsed_ms = checked(driver.cuEventElapsedTime(self._events[0], self._events[-1]))
        return elapsed_ms * 1e3 / (_QUEUE_DEPTH - 1) / self._count

    def _replay_until(self, event: Any) -> None:
        checked(driver.cuGraphLaunch(self._executable, self._stream))
        checked(driver.cuEventRecord(event, self._stream))


def _destroy(executable: Any, events: deque[Any]) -> None:
    driver.cuGraphExecDestroy(executable)
    for event in events:
        driver.cuEventDestroy(event)
