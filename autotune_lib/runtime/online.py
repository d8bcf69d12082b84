"""The online mode, in which the application's own calls are the trials.

The calling thread only launches, and reads events that have passed. Searching, compiling, building formats and
writing files happen in the background.
"""

import statistics
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from threading import Lock
from typing import Any

from autotune_lib.database.decisions import Decision
from autotune_lib.gpu.cusparse import Unsupported
from autotune_lib.gpu.stopwatch import Stopwatch
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.selection import from_decisions
from autotune_lib.selection.background import later
from autotune_lib.selection.challengers import Challenger, Challengers
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.lookups import warn_once
from autotune_lib.selection.options import Options
from autotune_lib.specs.spec import Spec

_FIRST_CALLS = 10  # a matrix that is used less is not searched
_US_BETWEEN_TRIALS = 1000  # of the application's kernel time, to amortise building a format
_POLL_CALLS = 4
_WATCH_CALLS = 16
_CLEAR_WIN = 0.97
_TURNS = (True, True, False, False)  # True where the challenger runs. The first call of each pair warms the cache
_ROUNDS, _CLEAR_LOSS = 3, 1.15
_WINDOW, _SLOW_WINDOWS = 5, 3
_SLOWDOWN, _JITTER_US = 1.2, 3  # the time between two events includes some of the host's


class Comparison:
    """Times a challenger and the serving kernel on alternate calls, so that other work on the GPU affects both."""

    def __init__(self, challenger: Challenger) -> None:
        self.challenger = challenger
        self.turns = deque(_TURNS)
        self.running: deque[tuple[bool, Stopwatch]] = deque()
        self._times: dict[bool, list[float]] = {True: [], False: []}

    def result(self) -> tuple[float, float] | None:
        """The least time of the challenger and of the serving kernel, or None while more calls are needed."""
        while self.running and self.running[0][1].has_stopped():
            side, watch = self.running.popleft()
            self._times[side].append(watch.elapsed_us())
        if self.turns or self.running:
            return None
        theirs, ours = min(self._times[True]), min(self._times[False])
        if theirs > _CLEAR_LOSS * ours or len(self._times[True]) >= _ROUNDS * sum(_TURNS):
            return theirs, ours
        self.turns.extend(_TURNS)
        return None


class SlowdownMonitor:
    """Notices that the serving kernel has been slower than it was, for some hundred calls."""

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


class Online:
    def __init__(
        self, problem: Problem, options: Options, choice: Choice, bound: Bound, specs: Sequence[Spec] = ()
    ) -> None:
        """`specs` narrows the search to those kernels."""
        self._problem, self._options, self._specs, self.serving = problem, options, specs, (choice, bound)
        self._lock = Lock()  # a thread that cannot take the lock just runs the serving kernel
        self._calls, self._next_poll = 0, _FIRST_CALLS
        self._monitor = SlowdownMonitor()
        self._challengers: Challengers | None = None  # None once the search has ended
        self._pending: Future[Challenger | Decision | None] | None = None
        self._comparison: Comparison | None = None
        stored = from_decisions.recall(problem, "unfinished", "online")
        if choice.basis is not Basis.RECORD and not (stored and stored.method == "online"):
            self._challengers = Challengers(problem, options, stored.timings if stored else [], specs)

    @property
    def _candidate(self) -> Candidate:
        return self.serving[0].candidate

    @property
    def _bound(self) -> Bound:
        return self.serving[1]

    @property
    def is_searching(self) -> bool:
        return self._challengers is not None

    def __call__(self, stream: int, *operands: Any) -> None:
        self._calls += 1
        is_due = self._calls >= self._next_poll and not self._problem.device.is_capturing(stream)
        if is_due and self._lock.acquire(blocking=False):
            try:
                with self._problem.device.current():
                    if self._challengers:
                        return self._search(self._challengers, stream, operands)
                    return self._watch(stream, operands)
            finally:
                self._lock.release()
        self._bound(stream, *operands)

    def _timed(self, bound: Bound, stream: int, operands: Sequence[Any]) -> Stopwatch:
        watch = self._problem.device.stopwatch()
        watch.start(stream)
        bound(stream, *operands)
        watch.stop(stream)
        return watch

    def _watch(self, stream: int, operands: Sequence[Any]) -> None:
        self._next_poll = self._calls + _WATCH_CALLS
        if self._monitor.has_slowed():
            self._challengers = Challengers(self._problem, self._options, [], self._specs)
            self._monitor = SlowdownMonitor()
        elif not self._monitor.running:
            self._monitor.running = self._timed(self._bound, stream, operands)
            return
        self._bound(stream, *operands)

    def _search(self, challengers: Challengers, stream: int, operands: Sequence[Any]) -> None:
        if self._comparison and (times := self._comparison.result()):
            self._keep_faster(challengers, self._comparison.challenger, *times)
        elif not self._comparison:
            self._collect_next(challengers)
        if (comparison := self._comparison) and comparison.turns:
            side = comparison.turns.popleft()
            bound = comparison.challenger.bound if side else self._bound
            try:
                comparison.running.append((side, self._timed(bound, stream, operands)))
                return
            except Unsupported:
                challengers.race.record(comparison.challenger.candidate, None)
                self._comparison = None
        self._bound(stream, *operands)

    def _request_next(self, challengers: Challengers) -> Future[Challenger | Decision | None]:
        return later(challengers.next, self._candidate)

    def _collect_next(self, challengers: Challengers) -> None:
        self._pending = self._pending or self._request_next(challengers)
        if not self._pending.done():
            self._next_poll = self._calls + _POLL_CALLS
            return
        pending, self._pending = self._pending, None
        if not pending.cancelled():  # it is cancelled when Python is ending
            if failure := pending.exception():
                warn_once(f"an online search has stopped, and its best kernel stays: {failure}")
            elif isinstance(outcome := pending.result(), Challenger):
                self._comparison = Comparison(outcome)
                return
            elif outcome:
                self._serve(outcome, self._candidate, self._bound)
        self._challengers = None

    def _keep_faster(self, challengers: Challengers, challenger: Challenger, theirs_us: float, ours_us: float) -> None:
        """Records a comparison, and serves the faster kernel. A win within the noise counts as a tie.

        All times are rescaled to those of the first comparison.
        """
        race, margin, holder = challengers.race, self._options.margin, Challenger(self._candidate, self._bound)
        serving = race.timing_of(holder.candidate) or race.record(holder.candidate, ours_us)
        ratio = theirs_us / ours_us
        time_us = (serving.time_us or ours_us) * (ratio if ratio < _CLEAR_WIN else max(1, ratio))
        theirs = race.record(challenger.candidate, time_us)
        winner = challenger if theirs.score(margin) < serving.score(margin) else holder
        self._serve(race.decision("unfinished"), winner.candidate, winner.bound)
        self._comparison, self._pending = None, self._request_next(challengers)
        self._next_poll = self._calls + int(_US_BETWEEN_TRIALS / ours_us)

    def _serve(self, decision: Decision, candidate: Candidate, bound: Bound) -> None:
        choices = from_decisions.choices(decision, self._options.margin)
        choice = next((each for each in choices if each.candidate == candidate), self.serving[0])
        self.serving = choice.with_break_even(bound.reorder_us), bound
