"""A CUDA graph of repeated launches: the only way to time a kernel of a few microseconds."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from cuda.bindings import driver

from autotune_lib.gpu.context import Event, at_end_of
from autotune_lib.gpu.driver import checked

_QUEUE_DEPTH = 8


class Replays:
    """Times repeated launches. Each call of `replay` enqueues `count` launches on `stream`."""

    def __init__(self, replay: Callable[[], None], count: int, stream: int) -> None:
        self.replay, self._count, self._stream = replay, count, stream
        self.sustained_us: list[float] = []  # a launch's time in each replay that has ended while `running`
        self._events = deque(Event(is_timed=True) for _ in range(_QUEUE_DEPTH))

    def time_us(self) -> float:
        """The time of one launch. An untimed replay first warms the caches and hides the graph's own start-up."""
        start, end = self._events[0], self._events[1]
        self._replay_until(start)
        self._replay_until(end)
        return end.us_since(start) / self._count

    @contextmanager
    def running(self, context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
        """Replays back to back throughout the block. That takes a thread, because launching a large graph blocks."""
        stop = threading.Event()

        def feed() -> None:
            with context():
                for queued in itertools.count():
                    oldest, next_oldest = self._events[0], self._events[1]
                    if queued >= _QUEUE_DEPTH:
                        self.sustained_us.append(next_oldest.us_since(oldest) / self._count)
                    if stop.is_set():
                        return checked(driver.cuStreamSynchronize(self._stream))
                    self._replay_until(oldest)
                    self._events.rotate(-1)

        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(feed)
            try:
                yield
            finally:
                stop.set()
            feeding.result()

    def _replay_until(self, event: Event) -> None:
        self.replay()
        event.record(self._stream)


class CapturedGraph(Replays):
    def __init__(self, launch: Callable[[int], None], count: int, stream: int, recorded: int) -> None:
        """Captures `count` launches on the stream `recorded`. The graph replays on `stream`."""
        checked(driver.cuStreamBeginCapture(recorded, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for _ in range(count):
                launch(recorded)
        finally:
            captured = driver.cuStreamEndCapture(recorded)
        graph = checked(captured)
        executable = checked(driver.cuGraphInstantiate(graph, 0))
        driver.cuGraphDestroy(graph)
        super().__init__(lambda: checked(driver.cuGraphLaunch(executable, stream)), count, stream)
        at_end_of(self, driver.cuGraphExecDestroy, executable)
