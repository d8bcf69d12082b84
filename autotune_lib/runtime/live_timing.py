"""What the times of an application's own calls say. Nothing here waits for the GPU."""

import statistics
from collections import deque

from autotune_lib.gpu.stopwatch import Stopwatch
from autotune_lib.selection.challengers import Challenger

_TURNS = (True, True, False, False)  # a round of calls: whether each is the challenger's. The first warms the cache
_ROUNDS, _HOPELESS = 3, 1.15

_WINDOW, _SLOW_WINDOWS = 5, 3
_SLOWDOWN, _JITTER_US = 1.2, 3  # the time between two events includes some of the host's


class Duel:
    """A challenger against the serving kernel. They take turns, so whatever else the GPU does falls on both."""

    def __init__(self, challenger: Challenger) -> None:
        self.challenger = challenger
        self.turns = deque(_TURNS)
        self.running: deque[tuple[bool, Stopwatch]] = deque()
        self._times: dict[bool, list[float]] = {True: [], False: []}

    def result(self) -> tuple[float, float] | None:
        """The least time of the challenger and of the serving kernel, once that is settled."""
        while self.running and self.running[0][1].has_stopped():
            side, watch = self.running.popleft()
            self._times[side].append(watch.elapsed_us())
        if self.turns or self.running:
            return None
        theirs, ours = min(self._times[True]), min(self._times[False])
        if theirs > _HOPELESS * ours or len(self._times[True]) >= _ROUNDS * sum(_TURNS):
            return theirs, ours
        self.turns.extend(_TURNS)
        return None


class Monitor:
    """Notices that the settled kernel has been slower than it was, for some hundred calls."""

    def __init__(self) -> None:
        self.running: Stopwatch | None = None
        self._window: list[float] = []
        self._usual_us, self._slow_windows = float("inf"), 0

    def has_slowed(self) -> bool:
        if self.running and self.running.has_stopped():
            self._window.append(self.running.elapsed_us())
            self.running = None
        if len(self._window) == _WINDOW:
            times, self._window = self._window, []
            self._usual_us = statistics.median(times) if self._usual_us == float("inf") else self._usual_us
            is_slow = min(times) > _SLOWDOWN * self._usual_us + _JITTER_US  # a late host only ever adds time
            self._slow_windows = self._slow_windows + 1 if is_slow else 0
        return self._slow_windows >= _SLOW_WINDOWS
