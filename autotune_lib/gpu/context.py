"""A GPU's primary context, and the events that order and time work in it."""

import weakref
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.driver import checked

DEFAULT_STREAMS = (0, 1)  # two handles of the one default stream. The handle 2 is another stream in each thread
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_NO_TIMING = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)


def at_end_of(owner: object, function: Any, *arguments: Any) -> None:
    """Calls the function when `owner` is dropped, which may be on any thread and in the middle of anything.

    It is not called when Python ends, since the driver then frees everything.
    """
    weakref.finalize(owner, function, *arguments).atexit = False


class Context:
    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(index))))
        self._address = int(self._handle)

    def is_current(self) -> bool:
        return int(driver.cuCtxGetCurrent()[1]) == self._address

    def entered(self) -> "_Entered":
        """Makes the context current for a `with` block, where allocating and waiting invalidate no graph capture."""
        return _Entered(self._handle)


class _Entered:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        checked(driver.cuCtxPushCurrent(self._handle))
        self._outer_mode = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)[1]

    def __exit__(self, *_: object) -> None:
        if self._outer_mode is not None:
            driver.cuThreadExchangeStreamCaptureMode(self._outer_mode)
        driver.cuCtxPopCurrent()


class Event:
    """A point in a stream, which stays valid if the stream is destroyed. Use it with its context entered."""

    def __init__(self, is_timed: bool = False) -> None:
        self._event = checked(driver.cuEventCreate(0 if is_timed else _NO_TIMING))
        at_end_of(self, driver.cuEventDestroy, self._event)

    def record(self, stream: int) -> None:
        """Records the event after the work that is now queued on `stream`."""
        if (result := driver.cuEventRecord(self._event, stream))[0]:
            checked(result)

    def has_passed(self) -> bool:
        return driver.cuEventQuery(self._event)[0] != driver.CUresult.CUDA_ERROR_NOT_READY

    def hold_back(self, stream: int) -> None:
        """Makes later work on `stream` wait for this event."""
        checked(driver.cuStreamWaitEvent(stream, self._event, 0))

    def wait(self) -> None:
        checked(driver.cuEventSynchronize(self._event))

    def us_since(self, start: "Event") -> float:
        """Waits for this event, and returns the time from `start` to it. Both must be timed."""
        self.wait()
        return checked(driver.cuEventElapsedTime(start._event, self._event)) * 1e3
