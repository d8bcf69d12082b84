"""The kernel that a workload's plain calls run, which may change as they go on."""

from concurrent.futures import Future
from threading import Lock
from typing import Any

from autotune_lib.runtime import cold_start, knowledge, one_offs, reordering
from autotune_lib.runtime.background import later
from autotune_lib.runtime.estimate import Estimate
from autotune_lib.runtime.probe import CANNOT_RUN, budget_us, compile_all, probe, shortlist
from autotune_lib.runtime.workload import Choice, Workload

_PAYBACK = 10  # a probe gains up to a tenth
_LEAST_CALL_US, _LEAST_CALLS = 20, 100
_RETRY_CALLS = 16


class Schedule:
    """Runs `choice`."""

    def __init__(self, workload: Workload, choice: Choice) -> None:
        self.choice, self._workload = choice, workload
        self._lock = Lock()  # whoever cannot take it just runs the choice
        self._calls = 0

    def __call__(self, stream: int, *operands: Any) -> None:
        raise NotImplementedError


class Earning(Schedule):
    """Probes once the calls have taken long enough to pay for that."""

    def __init__(self, workload: Workload, choice: Choice) -> None:
        super().__init__(workload, choice)
        self._run = choice.bound.__call__
        self._next_look: float = one_offs.REUSED_CALLS
        self._preparations: list[Future[Any]] = []
        self._estimate: Estimate | None = None
        self._reorder_us = 0.0  # puts the probe off, if its shortlist needs the rows clustered
        one_offs.note_new(workload.problem.case, workload.problem.matrix)

    def __call__(self, stream: int, *operands: Any) -> None:
        self._calls += 1
        if self._calls >= self._next_look and self._lock.acquire(blocking=False):
            try:
                if self._calls >= self._next_look:
                    self._look(stream)
            finally:
                self._lock.release()
        self._run(stream, *operands)

    def _look(self, stream: int) -> None:
        workload, self._next_look = self._workload, self._calls + _RETRY_CALLS
        call_us = max(_LEAST_CALL_US, self.choice.explanation.time_us or 0)
        due = max(_LEAST_CALLS, _PAYBACK * (budget_us(workload) + self._reorder_us) / call_us)
        if self._calls < due:
            one_offs.note_reuse(workload.problem.case, workload.problem.matrix)
            self._next_look = due
        elif workload.device.is_capturing(stream):
            return
        elif self._estimate is None:
            self._estimate = Estimate(workload.problem, workload.options, may_reorder=True)
            candidates = shortlist(self._estimate)
            self._reorder_us = reordering.expected_us(candidates, workload.problem.matrix.nnz)
            self._preparations = compile_all(workload.problem, candidates)
            if unloaded := [each for each in candidates if cold_start.is_first_use(workload.problem, each)]:
                self._preparations.append(later(cold_start.rehearse, workload, unloaded))
        elif all(future.done() for future in self._preparations):
            self._next_look = float("inf")
            self._probe(self._estimate, stream)
            self._estimate = None

    def _probe(self, estimate: Estimate, stream: int) -> None:
        workload = self._workload
        with workload.device.setup():
            workload.device.wait_for(stream)
            try:
                self._adopt_winner(estimate)
            except CANNOT_RUN as error:
                knowledge.warn_once(f"a probe failed, so the estimate stays: {error}")

    def _adopt_winner(self, estimate: Estimate) -> None:
        workload = self._workload
        problem = workload.for_trials()
        decision = knowledge.recall(workload, "online", "probe") or probe(workload, problem, estimate)
        if decision:
            winner = next(knowledge.explanations(decision, workload.options.margin))
            is_same = winner._candidate == self.choice.candidate
            bound = self.choice.bound if is_same else problem.bind(workload.checked(winner._candidate))
            workload.device.wait_for(workload.device.stream)  # other threads may use it at once
            self.choice, self._run = Choice(winner, bound), bound.__call__
