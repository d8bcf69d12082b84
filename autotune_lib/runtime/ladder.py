"""The kernel that a matrix's calls of one case run, which improves as their own time pays for each further step.

1. The operation's general kernel, on the CSR arrays as they are.
2. A record, a stored decision or an estimate, with its format.
3. For a graph whose gathers miss L2, a check of whether an order by communities gains.
4. A probe, which may also cluster the rows. In online mode the search takes its place.
5. For an energy objective, a reading of the joules of the probe's finalists.
"""

import math
from concurrent.futures import Future
from enum import Enum, auto
from functools import partial
from threading import Lock
from typing import Any

from autotune_lib.binding.bound import Bound, Launch
from autotune_lib.binding.general import bind_general
from autotune_lib.binding.problem import Problem
from autotune_lib.binding.resident import Resident
from autotune_lib.binding.survey import survey
from autotune_lib.gpu.device import Device
from autotune_lib.ops.case import Case
from autotune_lib.runtime.online import Online
from autotune_lib.runtime.placement import Placement, Progress
from autotune_lib.selection import energy_probe, from_decisions, reordering
from autotune_lib.selection.background import later
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.cost_model import is_long, overflows_cache, unformatted_us
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.lookups import warn_once
from autotune_lib.selection.options import Options
from autotune_lib.selection.probe import (
    CANNOT_RUN,
    budget_us,
    check,
    compile_all,
    contenders,
    few_contenders,
    is_first_use,
    probe,
    rehearse,
)
from autotune_lib.selection.sources import Circumstances, choose, winner_of

_CHOOSING_US, _CHOOSING_US_EACH_ENTRY = 10_000, 0.0004  # what the second rung takes on an H100
_PAYBACK = 10  # a probe gains up to a tenth
_CHECK_PAYBACK = 30  # likewise, and a check takes about three times as long as the order
LEAST_CALL_US, _CALLS_BEFORE_PROBE = 20, 100
_FIRST_LOOK, _RETRY_CALLS = 8, 16
_WHY = "it runs on the arrays as they are, until the matrix's calls have paid for a choice"


class Rung(Enum):
    AS_IT_IS = auto()
    CHOSEN = auto()
    CHECKED = auto()
    TIMED = auto()
    TOP = auto()


def starts_at_the_bottom(options: Options) -> bool:
    return options.mode == "auto" and options.objective == "time" and not options.deterministic


class Ladder:
    """Call it as a Bound."""

    def __init__(self, placement: Placement, device: Device, case: Case, options: Options) -> None:
        self._placement, self._device, self._case, self._options = placement, device, case, options
        self._progress = self._shared_progress = placement.structure.progress[device.gpu.index, case, options]
        self._lock, self._rung = Lock(), Rung.AS_IT_IS
        self._next_look: float = _FIRST_LOOK
        self._online: Online | None = None
        self._estimate: Estimate | None = None
        self._preparations: list[Future[Any]] = []
        self._reorder_us = 0.0  # puts the probe off, if its contenders need the rows clustered

    def start(self, stream: int, is_planned: bool, narrows: bool) -> None:
        """`stream` is not capturing. Work that is sure to pay for it `narrows` the values even on the first rung."""
        has_asked = is_planned or self._progress.has_chosen
        may_wait = not has_asked and starts_at_the_bottom(self._options) and self._placement.matrix.nnz > 0
        if not (may_wait and self._bind_as_it_is(narrows)):
            self._choose(stream, calls=0, may_climb=not is_planned)

    @property
    def serving(self) -> tuple[Choice, Bound]:
        return self._online.serving if self._online else self._serving

    @property
    def may_change(self) -> bool:
        return self._rung is not Rung.TOP or self._online is not None

    @property
    def launch(self) -> Launch:
        """The quickest way to call it."""
        return self._run if self._rung is Rung.TOP else self.__call__

    def __call__(self, stream: int, *operands: Any) -> None:
        progress = self._progress
        progress.calls += 1
        if progress.calls >= self._next_look and self._lock.acquire(blocking=False):  # any other thread just launches
            try:
                if self._progress.calls >= self._next_look:
                    self._look(stream)
            finally:
                self._lock.release()
        if stream and self._rung is Rung.AS_IT_IS and self._device.is_capturing(stream):
            self._leave_for_a_graph(stream)
        self._run(stream, *operands)

    def _leave_for_a_graph(self, stream: int) -> None:
        """A graph keeps its kernel for all its replays, which no call would count."""
        try:
            self.leave_the_bottom(stream)
        except CANNOT_RUN as error:
            self._stay(error)

    def _stay(self, error: Exception) -> None:
        self._next_look, self._estimate = math.inf, None
        warn_once(f"a faster {self._case.op} kernel could not be set up, so the present one stays: {error}")

    def leave_the_bottom(self, stream: int) -> None:
        """Whatever the calls have paid for."""
        with self._lock:
            if self._rung is Rung.AS_IT_IS:
                self._choose(stream, self._progress.calls)

    def _serve(self, choice: Choice, bound: Bound) -> None:
        self._serving = choice, bound
        self._run: Launch = bound.__call__  # quicker to call than the object

    def count(self, calls: float) -> None:
        """Of launches that went past it, as a solver's do."""
        self._progress.calls += round(calls)

    def expect(self, stream: int, calls: float) -> None:
        """Takes the next step now if the calls so far and these, which are about to come, pay for it."""
        with self._lock:
            if self._rung is not Rung.TOP and self._progress.calls + calls >= self._next_look:
                self._look(stream, round(calls))

    def _look(self, stream: int, coming: int = 0) -> None:
        calls, due = self._progress.calls + coming, self._calls_to_pay()
        self._next_look = calls + _RETRY_CALLS if calls >= due else due
        if calls < due or self._device.is_capturing(stream):
            return
        try:
            if self._rung is Rung.AS_IT_IS:
                self._choose(stream, calls - coming)
            elif self._estimate is None:
                self._prepare_race()
            elif all(future.done() for future in self._preparations):
                self._race(self._estimate, stream)
        except CANNOT_RUN as error:
            self._stay(error)
        except OSError as error:  # of a full disk, for example. The next look tries again
            warn_once(f"a faster {self._case.op} kernel could not be set up yet: {error.strerror}")

    def _calls_to_pay(self) -> float:
        """For the next step."""
        matrix = self._placement.matrix
        probing_us = _PAYBACK * (budget_us(self._options, matrix.nnz) + self._reorder_us)
        if self._rung is Rung.AS_IT_IS:
            call_us = unformatted_us(self._case, matrix, self._device.gpu)
            return min(_CHOOSING_US + _CHOOSING_US_EACH_ENTRY * matrix.nnz, probing_us) / max(LEAST_CALL_US, call_us)
        if self._rung is Rung.CHOSEN:
            probing_us = _CHECK_PAYBACK * reordering.communities_us(matrix.nnz)
        elif self._rung is Rung.TIMED:
            probing_us += _PAYBACK * energy_probe.COST_US
        return max(_CALLS_BEFORE_PROBE, probing_us / max(LEAST_CALL_US, self._serving[0].time_us or 0))

    def _bind_as_it_is(self, narrows: bool) -> bool:
        device = self._device
        formats = self._placement.structure.quick_formats.setdefault(device.gpu.index, {})
        with device.setup():
            found = bind_general(self._placement.resident(device), self._case, formats, narrows)
        if found:
            self._serve(Choice(found[0], Basis.DEFAULT, _WHY), found[1])
        return bool(found)

    def _choose(self, stream: int, calls: int, may_climb: bool = False) -> None:
        device, options, shared = self._device, self._options, self._shared_progress
        wait = None if device.is_capturing(stream) else partial(device.wait_for, stream)  # its work would disturb times
        with device.setup():
            choice, bound = self._upload_and_choose(Circumstances(shared.estimated, may_climb, wait=wait))
        self._serve(choice, bound)
        is_guess = not choice.is_settled and choice.basis in (Basis.ESTIMATE, Basis.PROBE)
        shared.has_chosen = True
        if not shared.estimated and (options.deterministic or is_guess):
            shared.estimated = choice
        self._placement.structure.quick_formats.pop(device.gpu.index, None)
        may_change = not (options.deterministic or choice.energy_uj) and self._placement.matrix.nnz > 0
        if may_change and options.mode == "online":
            self._online = Online(self._problem, options, choice, bound)
            self._run = self._online.__call__
            del self._serving  # or its format would outlast its turn
        # A probe takes many calls of one matrix to prepare, so from here on those of its relatives do not count.
        self._progress = Progress(calls)
        self._climb_to(self._rung_of(choice) if may_change and options.mode == "auto" else Rung.TOP)

    def _rung_of(self, choice: Choice) -> Rung:
        """A long call's choice has already tried the order by communities."""
        problem = self._problem
        if choice.is_settled:
            return Rung.TIMED
        may_gain = not is_long(problem) and reordering.may_have_communities(problem) and overflows_cache(problem)
        return Rung.CHOSEN if may_gain else Rung.CHECKED

    def _climb_to(self, rung: Rung) -> None:
        self._rung = Rung.TOP if rung is Rung.TIMED and self._options.objective == "time" else rung
        self._next_look, self._estimate = math.inf if self._rung is Rung.TOP else _CALLS_BEFORE_PROBE, None

    def _upload_and_choose(self, now: Circumstances) -> tuple[Choice, Bound]:
        """An upload lasts only as long as this call."""
        device, structure, resident = self._device, self._placement.structure, self._placement.resident(self._device)
        matrix = resident.matrix.moved(device.xp)
        found = structure.survey = structure.survey or survey(device, matrix)
        uploaded = Resident(device, matrix, resident.shared, {} if self._options.mode == "probe" else None)
        problem = Problem.of_matrix(uploaded, found.features, self._case, found.fingerprint).narrowed()
        self._problem = problem.on(resident)
        chosen = choose(problem, self._options, now)
        self._placement.hand_on(device.gpu.index)
        return chosen

    def _prepare_race(self) -> None:
        """Compiles the contenders of the check or the probe in the background."""
        problem, is_probe = self._problem, self._rung is not Rung.CHOSEN
        self._estimate = Estimate(problem, self._options, is_whole=is_probe, may_order=True)
        candidates = contenders(self._estimate) if is_probe else few_contenders(self._estimate)
        if not (is_probe or any(map(reordering.reorders, candidates))):
            return self._climb_to(Rung.CHECKED)
        self._reorder_us = reordering.expected_us(candidates, problem.matrix.nnz)
        self._preparations = compile_all(problem, candidates)
        if unloaded := [each for each in candidates if is_first_use(problem, each)]:
            self._preparations.append(later(rehearse, problem, unloaded))

    def _race(self, estimate: Estimate, stream: int) -> None:
        self._climb_to(Rung((rung := self._rung).value + 1))
        with self._device.setup():
            self._device.wait_for(stream)
            found = self._winner(rung, estimate)
        if found:
            self._serve(*found)

    def _winner(self, rung: Rung, estimate: Estimate) -> tuple[Choice, Bound] | None:
        problem, options = self._problem.on(self._problem.resident.for_trials()), self._options
        if rung is Rung.CHOSEN:
            reordering.look_for_communities(problem)
            decision = check(problem, options, estimate) if reordering.may_have_communities(problem) else None
        elif rung is Rung.CHECKED:
            recalled = from_decisions.recall(problem, *from_decisions.FINISHED)
            decision = recalled or probe(problem, options, estimate, self._serving[0].candidate)
        else:
            decision = from_decisions.recall(problem, "energy") or energy_probe.probe_energy(problem, options, estimate)
        return winner_of(problem, decision, options, self._serving) if decision else None
