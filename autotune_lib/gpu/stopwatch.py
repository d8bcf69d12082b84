"""The time between two points of a stream."""

import weakref
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.driver import checked


class Stopwatch:
    """Times GPU work with two events. Create and use it with the device's context current."""

    def __init__(self) -> None:
        self._start, self._end = (checked(driver.cuEventCreate(0)) for _ in range(2))
        for event in (self._start, self._end):
            weakref.finalize(self, driver.cuEventDestroy, event)

    def start(self, stream: int) -> None:
        checked(driver.cuEventRecord(self._start, stream))

    def stop(self, stream: int) -> None:
        checked(driver.cuEventRecord(self._end, stream))

    def has_started(self) -> bool:
        return _has_passed(self._start)

    def has_stopped(self) -> bool:
        return _has_passed(self._end)

    def elapsed_us(self) -> float:
        """Returns the time from `start` to `stop`. Blocks until the stream has reached `stop`."""
        checked(driver.cuEventSynchronize(self._end))
        return checked(driver.cuEventElapsedTime(self._start, self._end)) * 1e3


def _has_passed(event: Any) -> bool:
    return driver.cuEventQuery(event)[0] != driver.CUresult.CUDA_ERROR_NOT_READY
