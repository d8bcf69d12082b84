"""Serves one case of a matrix, and moves to a better kernel whenever the calls so far justify the cost of finding it.

1. The operation's general kernel, on the CSR arrays as they are.
2. A record, a stored decision or an estimate, with its format.
3. For a graph whose gathers miss L2, a check of whether an order by communities gains. Likewise a check against
   a version of cuSPARSE that the records do not know.
4. A probe, which may also cluster the rows. In online mode the search takes its place.
5. For an energy objective, a reading of the joules of the probe's finalists.

Choosing, compiling and building formats happen on other threads, and a later call switches to the result. The
timing of a race holds a call up, because the program's own kernels would disturb it. So does a choice for a plan or a
capture, and one whose kernels are already compiled. A solve that fills the GPU waits a short while for its first
choice.
"""

import math
from concurrent import futures
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from autotune_lib.gpu.device import Device
from autotune_lib.ops.case import Case
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.program import Launch
from autotune_lib.runtime.chooser import Chooser, PreparedRace, Rung, Serving
from autotune_lib.runtime.online import Online
from autotune_lib.runtime.placement import LadderProgress, Placement
from autotune_lib.selection import energy_probe, reordering
from autotune_lib.selection.background import is_idle, later_or_now
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.cost_model import unformatted_us
from autotune_lib.selection.lookups import warn_once
from autotune_lib.selection.options import Options
from autotune_lib.selection.probe import budget_us
from autotune_lib.selection.race import CANNOT_RUN

_CHOOSING_US, _CHOOSING_US_EACH_ENTRY = 10_000, 0.0004  # what the second rung takes on an H100
_PATIENCE = 3  # a first choice that takes this many times as long as that is compiling
_PAYBACK = 10  # the calls must take this many times a probe's cost, since a probe saves up to a tenth of their time
_CHECK_PAYBACK = 30  # the same for a check, which takes about three times as long as finding the row order
LEAST_CALL_US, _CALLS_BEFORE_PROBE = 20, 100
_FIRST_LOOK, _RETRY_CALLS = 8, 16
_all = WeakValueDictionary[int, "Ladder"]()


def starts_at_the_bottom(options: Options) -> bool:
    return options.mode == "auto" and options.objective == "time" and not options.deterministic


def calls_so_far() -> dict["Ladder", int]:
    """The calls of each ladder that may still climb. A CUDA graph's owner can tell from this which ones it holds."""
    ladders = filter(None, (reference() for reference in _all.valuerefs()))
    return {ladder: ladder._progress.calls for ladder in ladders if ladder._is_climbing}


class Ladder:
    """A ladder is called like a `Bound`. It counts the calls, and launches the kernel of its current rung."""

    def __init__(self, placement: Placement, device: Device, case: Case, options: Options) -> None:
        self._matrix, self._device, self._case, self._options = placement.matrix, device, case, options
        self.chooser = Chooser(placement, device, case, options)
        self._progress = self.chooser.shared
        self._lock, self._rung = Lock(), Rung.AS_IT_IS
        self._next_look: float = _FIRST_LOOK
        self._online: Online | None = None
        self._race: PreparedRace | None = None
        self._pending: Future[Serving | PreparedRace | None] | None = None  # the step that another thread is taking

    def start(self, stream: int, is_planned: bool, narrows: bool) -> None:
        """Sets up the first kernel. `stream` must not be capturing.

        With `narrows`, the values are compressed even on the first rung.
        """
        has_asked = is_planned or self._progress.has_chosen
        may_wait = not has_asked and starts_at_the_bottom(self._options) and self._matrix.nnz > 0
        if may_wait and (found := self.chooser.general(narrows)):
            self._serve(*found)
        else:
            self._progress = LadderProgress()
            self._choose(stream, may_climb=not is_planned)
        _all[id(self)] = self

    @property
    def serving(self) -> tuple[Choice, Bound]:
        return self._online.serving if self._online else self._serving

    @property
    def may_change(self) -> bool:
        return self._is_climbing or self._online is not None

    @property
    def _is_climbing(self) -> bool:
        return self._rung is not Rung.TOP or self._pending is not None

    @property
    def launch(self) -> Launch:
        """The launch function with the least overhead. On the top rung it skips the counting of calls."""
        return self.__call__ if self._is_climbing else self._run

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
        """Leaves the first rung during a capture, since a CUDA graph keeps its kernel and replays are not counted."""
        try:
            self.catch_up(stream)
        except CANNOT_RUN as error:
            self._stay(error)

    def _stay(self, error: Exception) -> None:
        self._next_look, self._race = math.inf, None
        warn_once(f"a faster {self._case.op} kernel could not be set up, so the present one stays: {error}")

    def catch_up(self, stream: int) -> None:
        """Waits for the step that is under way, and makes the first choice now, whatever the number of calls."""
        with self._lock:
            if self._pending:
                with suppress(*CANNOT_RUN, OSError):
                    self._take_over()
            if self._rung is Rung.AS_IT_IS:
                self._choose(stream)

    def _serve(self, choice: Choice, bound: Bound) -> None:
        self._serving = choice, bound
        self._run: Launch = bound.__call__  # quicker to call than the object

    def count(self, calls: float) -> None:
        """Counts launches that bypassed the ladder, as a solver's do."""
        self._progress.calls += round(calls)

    def expect(self, stream: int, calls: float, fills_gpu: bool = False) -> None:
        """Begins the next step now if the calls so far, plus `calls` more that are about to come, justify its cost.

        With `fills_gpu`, those calls would leave no room for a first choice beside them: each of its many small
        launches would wait for one of theirs. So this waits for that choice, unless it takes too long.
        """
        with self._lock:
            if self._is_climbing and self._progress.calls + calls >= self._next_look:
                may_wait = fills_gpu and self._rung is Rung.AS_IT_IS and not self._pending
                self._look(stream, round(calls))
                if may_wait and self._pending:
                    futures.wait([self._pending], _PATIENCE * self._choosing_us / 1e6)
                    self._look(stream)

    @property
    def _choosing_us(self) -> float:
        return _CHOOSING_US + _CHOOSING_US_EACH_ENTRY * self._matrix.nnz

    def _look(self, stream: int, coming: int = 0) -> None:
        try:
            if not self._pending:
                self._step_if_paid(stream, self._progress.calls + coming)
            if self._pending and self._pending.done():
                self._take_over()
            elif self._pending:
                self._next_look = 0
        except CANNOT_RUN as error:
            self._stay(error)
        except OSError as error:  # a full disk, for example
            self._next_look = self._progress.calls + _RETRY_CALLS if self._is_climbing else math.inf
            warn_once(f"a faster {self._case.op} kernel could not be set up yet: {error.strerror}")

    def _step_if_paid(self, stream: int, calls: int) -> None:
        due, shared = self._calls_to_pay(), self.chooser.shared
        self._next_look = calls + _RETRY_CALLS if calls >= due else due
        if calls < due or self._device.is_capturing(stream):
            return
        if self._rung is not Rung.AS_IT_IS:
            if not self._race:
                self._pending = later_or_now(self.chooser.prepared_race, self._rung, self._serving[0])
            elif is_idle():  # its contenders are compiled, and no other matrix's set-up would disturb the times
                self._run_race(self._race, stream)
        elif shared.has_chosen:  # the kernels are already compiled, so choosing on this thread is quick
            self._choose(stream)
        elif not shared.is_choosing:
            shared.is_choosing = True
            self._pending = later_or_now(self.chooser.untimed_first_choice)

    def _take_over(self) -> None:
        """Waits for the pending step, and raises its errors."""
        assert self._pending
        pending = self._pending
        try:
            found = pending.result()
            if isinstance(found, PreparedRace):
                self._race = found
            elif found:
                (self._begin_with if self._rung is Rung.AS_IT_IS else self._serve)(*found)
            elif self._rung is Rung.CHOSEN:
                self._climb_to(Rung.CHECKED)
        except CancelledError:  # in a forked process
            self.chooser.shared.is_choosing = False
        finally:
            self._pending = None if pending.done() else pending  # Ctrl-C can leave the step unfinished
            self._next_look = 0 if self._is_climbing else math.inf

    def _calls_to_pay(self) -> float:
        """Returns the number of calls that justifies the cost of the next step."""
        matrix = self._matrix
        probing_us = _PAYBACK * (budget_us(self._options, matrix.nnz) + (self._race.reorder_us if self._race else 0))
        if self._rung is Rung.AS_IT_IS:
            call_us = unformatted_us(self._case, matrix, self._device.gpu)
            return min(self._choosing_us, probing_us) / max(LEAST_CALL_US, call_us)
        if self._rung is Rung.CHOSEN:
            probing_us = min(probing_us, _CHECK_PAYBACK * reordering.communities_us(matrix.nnz))
        elif self._rung is Rung.TIMED:
            probing_us += _PAYBACK * energy_probe.COST_US
        return max(_CALLS_BEFORE_PROBE, probing_us / max(LEAST_CALL_US, self._serving[0].time_us or 0))

    def _choose(self, stream: int, may_climb: bool = False) -> None:
        device = self._device
        # Work that is queued on the caller's stream would disturb the timing.
        wait = None if device.is_capturing(stream) else partial(device.wait_for, stream)
        self._begin_with(*self.chooser.first_choice(wait, may_climb))

    def _begin_with(self, choice: Choice, bound: Bound) -> None:
        self._serve(choice, bound)
        options = self._options
        may_change = not (options.deterministic or choice.energy_uj) and self._matrix.nnz > 0
        if may_change and options.mode == "online":
            self._online = Online(self.chooser.problem, options, choice, bound)
            self._run = self._online.__call__
            del self._serving  # or the first kernel's format would stay in memory after the search replaces it
        # A probe takes many calls of one matrix to prepare, so calls of its `with_values` copies no longer count.
        self._progress = LadderProgress(self._progress.calls)
        self._climb_to(self.chooser.rung_of(choice) if may_change and options.mode == "auto" else Rung.TOP)

    def _climb_to(self, rung: Rung) -> None:
        self._rung = Rung.TOP if rung is Rung.TIMED and self._options.objective == "time" else rung
        self._next_look, self._race = math.inf if self._rung is Rung.TOP else _CALLS_BEFORE_PROBE, None

    def _run_race(self, race: PreparedRace, stream: int) -> None:
        self._climb_to(Rung((rung := self._rung).value + 1))
        if bind_winner := self.chooser.run_race(rung, race, stream, self._serving):
            self._pending = later_or_now(bind_winner)
