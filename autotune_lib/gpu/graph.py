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
        self._count, self._stream, self._queued = count, stream, 0
        self.sustained_us: list[float] = []  # a launch's time in each replay that `keep_busy` has seen end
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

    def keep_busy(self) -> bool:
        """Tops up the queue of replays without waiting for any. False if it had run dry."""
        for _ in range(_QUEUE_DEPTH - 1):
            oldest, next_oldest = self._events[0], self._events[1]
            if self._queued >= _QUEUE_DEPTH:
                if driver.cuEventQuery(next_oldest)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
                    return True
                self.sustained_us.append(checked(driver.cuEventElapsedTime(oldest, next_oldest)) * 1e3 / self._count)
            self._replay_until(oldest)
            self._events.rotate(-1)
            self._queued += 1
        return False

    def _replay_until(self, event: Any) -> None:
        checked(driver.cuGraphLaunch(self._executable, self._stream))
        checked(driver.cuEventRecord(event, self._stream))


def _destroy(executable: Any, events: deque[Any]) -> None:
    driver.cuGraphExecDestroy(executable)
    for event in events:
        driver.cuEventDestroy(event)
