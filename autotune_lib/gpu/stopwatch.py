"""The time between two points of a stream."""

from autotune_lib.gpu.context import Event


class Stopwatch:
    """Times GPU work with two events. Create and use it with the device's context current."""

    def __init__(self) -> None:
        self._start, self._end = Event(is_timed=True), Event(is_timed=True)
        self.start, self.has_started = self._start.record, self._start.has_passed
        self.stop, self.has_stopped = self._end.record, self._end.has_passed

    def elapsed_us(self) -> float:
        """Returns the time from `start` to `stop`. Blocks until the stream has reached `stop`."""
        return self._end.us_since(self._start)
