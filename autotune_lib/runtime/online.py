"""The online mode, in which the application's own calls are the trials.

The calling thread only launches, and reads events that have passed. Searching, compiling, building formats and
writing files happen in the background.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from autotune_lib.database.decisions import Decision
from autotune_lib.gpu.bound import Bound
from autotune_lib.gpu.cusparse import Unsupported
from autotune_lib.gpu.stopwatch import Stopwatch
from autotune_lib.ops.operation import Candidate
from autotune_lib.runtime import knowledge
from autotune_lib.runtime.background import later
from autotune_lib.runtime.challengers import Challenger, Challengers
from autotune_lib.runtime.live_timing import Duel, Monitor
from autotune_lib.runtime.schedule import Schedule
from autotune_lib.runtime.workload import Choice, Workload
from autotune_lib.specs.spec import Spec

_FIRST_CALLS = 10  # a matrix that is used less is not searched
_US_BETWEEN_TRIALS = 1000  # of the application's kernel time, which pays for building a format
_LOOK_CALLS = 4
_WATCH_CALLS = 16
_CLEAR_WIN = 0.97


class Online(Schedule):
    def __init__(self, workload: Workload, choice: Choice, specs: Sequence[Spec] = ()) -> None:
        """`specs` narrows the search to those kernels."""
        super().__init__(workload, choice)
        self._specs = specs
        self._next_look = _FIRST_CALLS
        self._monitor = Monitor()
        self._challengers: Challengers | None = None  # None once the search has ended
        self._coming: Future[Challenger | Decision | None] | None = None
        self._duel: Duel | None = None
        stored = knowledge.recall(workload, "unfinished", "online")
        if choice.explanation.basis != "record" and not (stored and stored.method == "online"):
            self._challengers = Challengers(workload, stored.timings if stored else [], specs)

    @property
    def is_searching(self) -> bool:
        return self._challengers is not None

    def __call__(self, stream: int, *operands: Any) -> None:
        self._calls += 1
        is_due = self._calls >= self._next_look and not self._workload.device.is_capturing(stream)
        if is_due and self._lock.acquire(blocking=False):
            try:
                with self._workload.device.current():
                    if self._challengers:
                        return self._search(self._challengers, stream, operands)
                    return self._watch(stream, operands)
            finally:
                self._lock.release()
        self.choice.bound(stream, *operands)

    def _timed(self, bound: Bound, stream: int, operands: Sequence[Any]) -> Stopwatch:
        watch = self._workload.device.stopwatch()
        watch.start(stream)
        bound(stream, *operands)
        watch.stop(stream)
        return watch

    def _watch(self, stream: int, operands: Sequence[Any]) -> None:
        self._next_look = self._calls + _WATCH_CALLS
        if self._monitor.has_slowed():
            self._challengers, self._monitor = Challengers(self._workload, [], self._specs), Monitor()
        elif not self._monitor.running:
            self._monitor.running = self._timed(self.choice.bound, stream, operands)
            return
        self.choice.bound(stream, *operands)

    def _search(self, challengers: Challengers, stream: int, operands: Sequence[Any]) -> None:
        if self._duel and (times := self._duel.result()):
            self._judge(challengers, self._duel.challenger, *times)
        elif not self._duel:
            self._fetch(challengers)
        if (duel := self._duel) and duel.turns:
            side = duel.turns.popleft()
            bound = duel.challenger.bound if side else self.choice.bound
            try:
                duel.running.append((side, self._timed(bound, stream, operands)))
                return
            except Unsupported:
                challengers.timings.append(knowledge.timing(duel.challenger.candidate, None))
                self._duel = None
        self.choice.bound(stream, *operands)

    def _order(self, challengers: Challengers) -> Future[Challenger | Decision | None]:
        return later(challengers.next, self.choice.candidate)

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
            knowledge.warn_once(f"an online search has stopped, and its best kernel stays: {failure}")
        if outcome:
            self._serve(outcome, self.choice.candidate, self.choice.bound)
        self._challengers = None

    def _judge(self, challengers: Challengers, challenger: Challenger, theirs_us: float, ours_us: float) -> None:
        """Times are kept on one scale, that of the first duel. A win within the noise counts as a tie."""
        timings, margin, choice = challengers.timings, self._workload.options.margin, self.choice
        serving = next((each for each in timings if each.candidate == choice.candidate), None)
        if serving is None:
            timings.append(serving := knowledge.timing(choice.candidate, ours_us))
        ratio = theirs_us / ours_us
        time_us = (serving.time_us or ours_us) * (ratio if ratio < _CLEAR_WIN else max(1, ratio))
        timings.append(knowledge.timing(challenger.candidate, time_us))
        winner = challenger if timings[-1].score(margin) < serving.score(margin) else choice
        self._serve(knowledge.decide(self._workload, "unfinished", timings), winner.candidate, winner.bound)
        self._duel, self._coming = None, self._order(challengers)
        self._next_look = self._calls + int(_US_BETWEEN_TRIALS / ours_us)

    def _serve(self, decision: Decision, candidate: Candidate, bound: Bound) -> None:
        explanations = knowledge.explanations(decision, self._workload.options.margin)
        explanation = next((each for each in explanations if each._candidate == candidate), self.choice.explanation)
        self.choice = Choice(explanation, bound)
