"""The probe and the check: time a few candidates inside the user's program, on scratch operands."""

import itertools
import math
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress

from autotune_lib.database.decisions import Decision
from autotune_lib.gpu.compiler import CompileError
from autotune_lib.gpu.timing import queued_time_us
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.matrix.row_sample import sample_rows
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.sample import launch_values
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.verification import is_exact
from autotune_lib.selection import reordering
from autotune_lib.selection.background import later
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.options import Options
from autotune_lib.selection.race import CANNOT_RUN, ONE_AT_A_TIME, Race

_KERNELS, _FUSED_KERNELS, _STEP_KERNELS, _EARLY_VENDORS = 10, 6, 4, 2
_CHECKED_KERNELS = 3  # for a short call, whose formats are quick to build
_LAUNCHES = 50  # about as many as a probe makes
_COMPOSITE_IN_REACH, _REHEARSED_SHARE = 1.15, 0.05
_loaded: set[Hashable] = set()


def budget_us(options: Options, nnz: int) -> float:
    """The time that a probe may take. Building formats is most of that, so it grows with the matrix."""
    return options.probe_ms * 1e3 * max(1, nnz / 1e6)


def contenders(estimate: Estimate) -> list[Candidate]:
    """A probe's candidates, in the order in which they are timed."""
    count = _FUSED_KERNELS if estimate.steps else _KERNELS
    ours = [each.candidate for each in itertools.islice(estimate.kernels(), count)]
    vendors, composite = list(estimate.vendors()), estimate.composite()
    if composite:
        return [*ours[:1], *vendors[:1], composite.candidate, *ours[1:], *vendors[1:_EARLY_VENDORS]]
    return [*ours[:1], *vendors[:_EARLY_VENDORS], *ours[1:], *vendors[_EARLY_VENDORS:]]


def few_contenders(estimate: Estimate) -> list[Candidate]:
    """A check's candidates: our best, also without a reordering, the composite, and the vendor's likeliest."""
    ours = [each.candidate for each in itertools.islice(estimate.kernels(), 1)]
    if ours and reordering.reorders(ours[0]):
        ours += itertools.islice((each.candidate for each in estimate.kernels(may_reorder=False)), 1)
    elif ours and not (estimate.steps or estimate.is_long):
        ours = [each.candidate for each in itertools.islice(estimate.kernels(may_reorder=False), _CHECKED_KERNELS)]
    composite = estimate.composite()
    vendors = itertools.islice(estimate.vendors(), 1 if estimate.steps else _EARLY_VENDORS)
    return [*ours, *([composite.candidate] if composite else []), *vendors]


def compile_all(problem: Problem, candidates: Sequence[Candidate]) -> list[Future[object]]:
    """Starts to compile those of our kernels that are not loaded."""
    kernels = [each for each in candidates if not (each.is_vendors or each.is_composite)]
    sources = {problem.source_of(each): each.kernel for each in kernels}
    device = problem.device
    return [
        later(device.compile, source, name) for source, name in sources.items() if not device.is_loaded(source, name)
    ]


def is_first_use(problem: Problem, candidate: Candidate) -> bool:
    """Whether the kernels that build the candidate's formats are still to be loaded. It is true only once."""
    names = [each.kernel for each in (candidate.steps().values() if candidate.is_composite else [candidate])]
    values = None if problem.matrix.values is None else problem.matrix.values.dtype.name
    is_first = (key := (problem.device, *names, problem.case.dtype, values)) not in _loaded
    _loaded.add(key)
    return is_first


def rehearse(problem: Problem, candidates: Sequence[Candidate]) -> None:
    """Runs a probe's set-up without timing, so that its kernels are compiled and loaded. That can take seconds."""
    with (device := problem.device).setup():
        uploaded = problem.on(problem.device_matrix.for_trials())
        for candidate in candidates:
            with suppress(*CANNOT_RUN):
                uploaded.bind(candidate)
        with suppress(MemoryError):
            device.hold(0)
            sample = Problem.with_features(
                DeviceMatrix(device, sample_rows(uploaded.matrix, _REHEARSED_SHARE)), problem.case
            )
            OPERATIONS[problem.case.op].scratch_operands(sample.matrix, problem.case, device.xp)
            for vendor in itertools.islice((each for each in candidates if each.is_vendors), 1):
                is_exact(uploaded, vendor)
        del uploaded  # its memory is given back when the block ends


def prepare(problem: Problem, estimate: Estimate, candidates: Sequence[Candidate]) -> None:
    """Starts, in the background, all the compiling and loading that timing these would wait for."""
    compile_all(problem, candidates)
    for name, step in problem.steps.items() if any(each.is_composite for each in candidates) else ():
        prepare(step, estimate.steps[name], _step_contenders(estimate, name))
    if unloaded := [each for each in candidates if is_first_use(problem, each)]:
        later(rehearse, problem, unloaded)


def _step_contenders(estimate: Estimate, name: str) -> list[Candidate]:
    return list(itertools.islice(estimate.step_kernels(name), _STEP_KERNELS))


class _Budget:
    """A probe's deadline. Time for compiling and loading is refunded, so the choice does not depend on a cache."""

    def __init__(self, time_us: float) -> None:
        self._deadline = time.perf_counter() + time_us / 1e6

    def is_spent(self) -> bool:
        return time.perf_counter() > self._deadline

    def refund(self, since: float) -> None:
        self._deadline += time.perf_counter() - since


class TimingRound(Race):
    """Times each candidate once, on scratch operands, until the budget is spent."""

    def __init__(self, problem: Problem, budget: _Budget, margin: float = 1) -> None:
        super().__init__(problem)
        self._budget, self._margin = budget, margin
        self._scratch = OPERATIONS[problem.case.op].scratch_operands(problem.matrix, problem.case, problem.device.xp)
        self._operands = launch_values(problem.device, self._scratch)
        self._last: object = None  # keeps the arrays that candidates share

    def run(self, candidates: Sequence[Candidate]) -> None:
        started = time.perf_counter()
        for future in compile_all(self._problem, candidates):
            with suppress(CompileError, CancelledError):
                future.result()
        self._budget.refund(started)
        for candidate in candidates:
            # Comparing with the vendor needs one time of ours and one of the vendor's, whatever the budget.
            if not self.timed(candidate.is_vendors) or not self._budget.is_spent():
                self.add(candidate)

    def add(self, candidate: Candidate) -> None:
        """Times a candidate and records the time. A vendor's result is also verified, if it is fast enough to win."""
        time_us = None
        with self.trying(candidate):
            time_us = self._time_us(candidate)
        if time_us is not None:
            is_wrong = candidate.is_vendors and self._may_win(time_us) and not self._is_exact(candidate)
            self.record(candidate, None if is_wrong else time_us)

    def _may_win(self, vendor_us: float) -> bool:
        return all(each.score(1) >= self._margin * vendor_us for each in self.timed(is_vendors=False))

    def _is_exact(self, candidate: Candidate) -> bool:
        started = time.perf_counter()
        try:
            return is_exact(self._problem, candidate)
        finally:
            self._budget.refund(started)

    def _time_us(self, candidate: Candidate) -> float:
        started = time.perf_counter()
        try:
            self._last = bound = self._problem.bind(candidate)
            return queued_time_us(self._problem.device, bound, self._operands)
        finally:
            if is_first_use(self._problem, candidate):
                self._budget.refund(started)


def _led_by(serving: Candidate | None, candidates: list[Candidate]) -> list[Candidate]:
    return [serving, *(each for each in candidates if each != serving)] if serving else candidates


def probe(uploaded: Problem, options: Options, estimate: Estimate, serving: Candidate | None = None) -> Decision | None:
    """Stores and returns the decision, or None if there was no memory for a probe. Call it inside `device.setup`."""
    if not (candidates := contenders(estimate)):
        return None
    candidates = _led_by(serving, candidates)
    allowed_us = budget_us(options, uploaded.matrix.nnz)
    with ONE_AT_A_TIME, suppress(MemoryError):
        budget = _Budget(allowed_us + reordering.expected_us(candidates, uploaded.matrix.nnz))
        # A sample of the rows loses the locality that a reordering would find.
        is_ordered = any(map(reordering.reorders, candidates))
        problem = _sampled(uploaded, 1 if is_ordered else allowed_us / (_LAUNCHES * estimate.general_us), candidates[0])
        timing_round = TimingRound(problem, budget, options.margin)
        timing_round.run(candidates)
        if refined := _refined_composite(problem, estimate, timing_round, budget):
            timing_round.add(refined)
        if problem is not uploaded:
            _confirm_on_the_whole(uploaded, timing_round, candidates[0])
        return timing_round.store("probe", uploaded) if timing_round.timed(is_vendors=False) else None
    return None


def check(uploaded: Problem, options: Options, estimate: Estimate, serving: Candidate | None = None) -> Decision | None:
    """Like a probe, but of a few contenders. It is not stored, so a probe still follows."""
    with ONE_AT_A_TIME, suppress(MemoryError):
        timing_round = TimingRound(uploaded, _Budget(math.inf), options.margin)
        timing_round.run(_led_by(serving, few_contenders(estimate)))
        return timing_round.decision("probe") if timing_round.timed(is_vendors=False) else None
    return None


def _confirm_on_the_whole(uploaded: Problem, on_sample: TimingRound, leader: Candidate) -> None:
    """A sample fits the caches better than the matrix does. So its winners count only if the best beats the leader."""
    best, usual = on_sample.fastest(), on_sample.timing_of(leader)
    if best and usual and usual.time_us and best is not usual:
        (whole := TimingRound(uploaded, _Budget(math.inf))).run([leader, best.candidate])
        if (winner := whole.fastest()) and winner.candidate == leader:
            on_sample.timings = [each for each in on_sample.timings if each.score(1) >= usual.time_us]


def _sampled(problem: Problem, share: float, leader: Candidate) -> Problem:
    """Samples about `share` of the rows, unless that saves little or loses the structure that `leader` needs."""
    if share > 0.5:
        return problem
    sample = Problem.with_features(
        DeviceMatrix(problem.device, sample_rows(problem.matrix, share), formats={}), problem.case
    )
    try:
        sample.bind(leader)
    except Unsuitable:
        return problem
    return sample


def _refined_composite(
    problem: Problem, estimate: Estimate, timing_round: TimingRound, budget: _Budget
) -> Candidate | None:
    """Returns the composite of each step's fastest kernel, if the timed composite is close enough to win."""
    best = timing_round.fastest()
    first = next(
        (each for each in timing_round.timings if each.candidate.is_composite and not each.candidate.is_vendors), None
    )
    if not (best and first) or first.score(1) > _COMPOSITE_IN_REACH * best.score(1):
        return None
    parts = first.candidate.steps()
    for name, step in sorted(problem.steps.items(), key=lambda item: -estimate.steps[item[0]].general_us):
        if not budget.is_spent():
            step_round = TimingRound(step, budget)
            step_round.run(_step_contenders(estimate, name))
            if winner := step_round.fastest():
                parts[name] = winner.candidate
    refined = Candidate.composite(first.kernel, parts)
    return refined if refined != first.candidate else None
