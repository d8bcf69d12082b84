"""The online mode, in which the application's own calls are the trials.

The calling thread only launches, and reads events that have passed. Searching, compiling, building formats and
writing files happen in the background.
"""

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
from autotune_lib.runtime.live_timing import Duel, Monitor
from autotune_lib.selection import from_decisions
from autotune_lib.selection.background import later
from autotune_lib.selection.challengers import Challenger, Challengers
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.lookups import warn_once
from autotune_lib.selection.options import Options
from autotune_lib.specs.spec import Spec

_FIRST_CALLS = 10  # a matrix that is used less is not searched
_US_BETWEEN_TRIALS = 1000  # of the application's kernel time, which pays for building a format
_LOOK_CALLS = 4
_WATCH_CALLS = 16
_CLEAR_WIN = 0.97


class Online:
    def __init__(
        self, problem: Problem, options: Options, choice: Choice, bound: Bound, specs: Sequence[Spec] = ()
    ) -> None:
        """`specs` narrows the search to those kernels."""
        self._problem, self._options, self._specs, self.serving = problem, options, specs, (choice, bound)
        self._lock = Lock()  # whoever cannot take it just runs the serving kernel
        self._calls, self._next_look = 0, _FIRST_CALLS
        self._monitor = Monitor()
        self._challengers: Challengers | None = None  # None once the search has ended
        self._coming: Future[Challenger | Decision | None] | None = None
        self._duel: Duel | None = None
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
        is_due = self._calls >= self._next_look and not self._problem.device.is_capturing(stream)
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
        self._next_look = self._calls + _WATCH_CALLS
        if self._monitor.has_slowed():
            self._challengers, self._monitor = Challengers(self._problem, self._options, [], self._specs), Monitor()
        elif not self._monitor.running:
            self._monitor.running = self._timed(self._bound, stream, operands)
            return
        self._bound(stream, *operands)

    def _search(self, challengers: Challengers, stream: int, operands: Sequence[Any]) -> None:
        if self._duel and (times := self._duel.result()):
            self._judge(challengers, self._duel.challenger, *times)
        elif not self._duel:
            self._fetch(challengers)
        if (duel := self._duel) and duel.turns:
            side = duel.turns.popleft()
            bound = duel.challenger.bound if side else self._bound
            try:
                duel.running.append((side, self._timed(bound, stream, operands)))
                return
            except Unsupported:
                challengers.timings.append(from_decisions.timing(self._problem, duel.challenger.candidate, None))
                self._duel = None
        self._bound(stream, *operands)

    def _order(self, challengers: Challengers) -> Future[Challenger | Decision | None]:
        return later(challengers.next, self._candidate)

    def _fetch(self, challengers: Challengers) -> None:
        self._coming = self._coming or self._order(challengers)
        if not self._coming.done():
            self._next_look = self._calls + _LOOK_CALLS
            return
        coming, self._coming = self._coming, None
        failure = "Python is ending" if coming.cancelled() else coming.exception()
        outcome = None if failure else coming.result()
        if isinstance(outcome, Challenger):
            self._duel = Duel(outcome)
            return
        if isinstance(failure, BaseException):
            warn_once(f"an online search has stopped, and its best kernel stays: {failure}")
        if outcome:
            self._serve(outcome, self._candidate, self._bound)
        self._challengers = None

    def _judge(self, challengers: Challengers, challenger: Challenger, theirs_us: float, ours_us: float) -> None:
        """Times are kept on one scale, that of the first duel. A win within the noise counts as a tie."""
        timings, margin, holder = challengers.timings, self._options.margin, Challenger(self._candidate, self._bound)
        serving = next((each for each in timings if each.candidate == holder.candidate), None)
        if serving is None:
            timings.append(serving := from_decisions.timing(self._problem, holder.candidate, ours_us))
        ratio = theirs_us / ours_us
        time_us = (serving.time_us or ours_us) * (ratio if ratio < _CLEAR_WIN else max(1, ratio))
        timings.append(from_decisions.timing(self._problem, challenger.candidate, time_us))
        winner = challenger if timings[-1].score(margin) < serving.score(margin) else holder
        self._serve(from_decisions.decide(self._problem, "unfinished", timings), winner.candidate, winner.bound)
        self._duel, self._coming = None, self._order(challengers)
        self._next_look = self._calls + int(_US_BETWEEN_TRIALS / ours_us)

    def _serve(self, decision: Decision, candidate: Candidate, bound: Bound) -> None:
        choices = from_decisions.choices(decision, self._options.margin)
        choice = next((each for each in choices if each.candidate == candidate), self.serving[0])
        self.serving = choice.with_break_even(bound.reorder_us), bound
