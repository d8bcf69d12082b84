"""The sources of a choice, from the best founded to the least. The first candidate that can be bound is taken."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from autotune_lib.database.decisions import Decision, Method
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.arrays import ArrayOperation
from autotune_lib.ops.case import Case
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.symmetry import SYMMETRIC
from autotune_lib.programs.verification import WrongResult, bind_verified
from autotune_lib.selection import for_arrays, from_decisions, from_records, lookups, reordering
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.cost_model import is_long
from autotune_lib.selection.energy_probe import probe_energy
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.from_decisions import FINISHED
from autotune_lib.selection.options import Options
from autotune_lib.selection.probe import check, probe

# An estimate that promises less may lose to the vendor. A check costs many short calls, so those need more doubt.
_SURE_GAIN, _LIKELY_GAIN = 1.5, 1.25
_OF_THE_VALUES = ("stored_bytes", SYMMETRIC)
_RECALLED: dict[str, tuple[Method, ...]] = {"probe": FINISHED, "online": ("unfinished", *FINISHED)}


class Circumstances(NamedTuple):
    """What the caller already knows, and what it allows while a kernel is chosen."""

    estimated: Choice | None = None  # what the estimate gave for the same structure with other values
    may_climb: bool = False  # energy will be measured later, so choosing for time meanwhile needs no warning
    may_launch: bool = True
    wait: Callable[[], None] | None = lambda: None  # waits for the caller's GPU work. None forbids timing


_USUAL = Circumstances()


def choose(problem: Problem, options: Options, now: Circumstances = _USUAL) -> tuple[Choice, Bound]:
    """Chooses and binds a candidate. Any matrix must be on the device. Call it inside `device.setup`."""
    if options.mode == "probe" and now.wait:
        now.wait()
    estimate = Estimate(problem, options, is_whole=options.mode == "probe")
    for_energy = () if options.objective == "time" or options.deterministic else _for_energy(problem, options, estimate)
    for_time = (
        admitted(each, problem.case, options, now.may_climb) for each in choices(problem, options, estimate, now)
    )
    found: Iterator[Choice] = itertools.chain(for_energy, for_time)
    if isinstance(problem.operation, ArrayOperation):
        found = for_arrays.checked(problem, problem.operation.spec, options, found)
    for choice in found:
        try:
            bound = bind_verified(problem, choice.candidate)
            return choice.with_break_even(bound.reorder_us), bound
        except WrongResult as reason:
            lookups.warn_once(str(reason))
        except Unsuitable:
            estimate.refuse(choice.candidate)
        except MemoryError:
            if options.deterministic or not (problem.has_matrix and reordering.reorders(choice.candidate)):
                raise
            estimate.refuse(choice.candidate)
    raise _nothing_serves(problem)


def _for_energy(problem: Problem, options: Options, estimate: Estimate) -> Iterator[Choice]:
    yield from from_records.for_energy(problem, options)
    if problem.has_matrix and problem.matrix.nnz:
        decision = from_decisions.recall(problem, "energy")
        if not decision and options.mode == "probe":
            decision = probe_energy(problem, options, estimate)
        yield from from_decisions.for_energy(decision, options) if decision else ()


def winner_of(
    problem: Problem, decision: Decision, options: Options, serving: tuple[Choice, Bound]
) -> tuple[Choice, Bound]:
    """The decision's best candidate, bound unless it is already `serving`. Call it inside `device.setup`."""
    is_for_energy = decision.method == "energy"
    winner = next(
        from_decisions.for_energy(decision, options)
        if is_for_energy
        else from_decisions.choices(decision, options.margin)
    )
    bound = serving[1] if winner.candidate == serving[0].candidate else bind_verified(problem, winner.candidate)
    return winner.with_break_even(bound.reorder_us), bound


def predict(problem: Problem, options: Options) -> Choice:
    """The first choice for time. Nothing is compiled or launched, so a graph is taken to have communities."""
    for choice in choices(
        problem, options, estimate := Estimate(problem, options), Circumstances(may_launch=False, wait=None)
    ):
        try:
            spec = problem.operation.spec_named(choice.candidate.kernel)
            if spec and not (reordering.uses_communities(spec) and reordering.reorders(choice.candidate)):
                problem.store(spec, problem.space(spec).settings(choice.candidate.parameters))
            return choice
        except Unsuitable:
            estimate.refuse(choice.candidate)
    raise _nothing_serves(problem)


def _nothing_serves(problem: Problem) -> ValueError:
    if problem.has_matrix:
        return ValueError(f"no {problem.case.op} kernel can take this matrix in {problem.case.dtype}")
    return ValueError(f"no configuration of {problem.case.op} can be launched for {problem.fingerprint}")


def admitted(for_time: Choice, case: Case, options: Options, may_climb: bool = False) -> Choice:
    """Returns a choice that was made for time, and warns if another objective was asked for and will not be met."""
    if options.objective == "time":
        return for_time
    if may_climb and options.mode == "auto" and not options.deterministic:
        return dataclasses.replace(
            for_time, why=f"{for_time.why}; energy is measured once the calls have paid for that"
        )
    cause = "there is no energy record for this input, GPU and source: tune it with that objective"
    cause += ", or use the mode probe" * (options.mode != "probe" and case.op in OPERATIONS)
    if for_time.basis is Basis.HOST:
        cause = "it runs on the host, where energy is not measured"
    elif options.deterministic:
        cause = "deterministic mode reads no energy record"
    notice = f"{case.op} in {case.dtype} is chosen for time, not for the objective {options.objective}, because {cause}"
    warnings.warn(notice, stacklevel=2)
    return dataclasses.replace(for_time, why=f"{for_time.why}; {notice}")


def choices(problem: Problem, options: Options, estimate: Estimate, now: Circumstances) -> Iterator[Choice]:
    """The choices for the least time, the best founded first."""
    if isinstance(problem.operation, ArrayOperation):
        yield from for_arrays.choices(problem, problem.operation.spec, options)
    elif not problem.matrix.nnz:
        yield from _defaults(problem, "the matrix has no entries")
    elif options.deterministic:
        yield from [now.estimated] if now.estimated else []
        yield from _by_structure(problem, options, now.may_launch)
    else:
        yield from _for_matrix(problem, options, estimate, now)


def _by_structure(problem: Problem, options: Options, may_launch: bool) -> Iterator[Choice]:
    """Yields deterministic mode's choices, which ignore local measurements and how far the values can be compressed."""
    features = {name: value for name, value in problem.features.items() if name not in _OF_THE_VALUES}
    estimate = Estimate(problem := dataclasses.replace(problem, features=features), options)
    if may_launch and is_long(problem) and estimate.may_use_communities:
        reordering.look_for_communities(problem)
    why = "deterministic mode; the shipped records of similar matrices suggest this"
    for candidate in (each.candidate for each in estimate.choices() if not each.candidate.is_vendors):
        yield Choice(candidate, Basis.DEFAULT, why)
        estimate.refuse(candidate)
    yield from _defaults(problem, f"deterministic mode, and no {problem.case.op} record to estimate from")


def _for_matrix(problem: Problem, options: Options, estimate: Estimate, now: Circumstances) -> Iterator[Choice]:
    recorded = list(from_records.for_matrix(problem, options))
    yield from (each for each in recorded if each.basis is Basis.RECORD)
    if decision := from_decisions.recall(problem, *_RECALLED.get(options.mode, (*FINISHED, "unfinished"))):
        yield from from_decisions.choices(decision, options.margin)
    if options.mode == "replay":
        why = "replay mode, and no decision is stored for this matrix"
        yield from (Choice(each, Basis.VENDOR, why) for each in estimate.vendors())
        yield from _defaults(problem, f"{why}, nor can cuSPARSE take it")
        return
    if options.mode == "probe":
        _look_for_communities(problem, estimate)
        if decision := probe(problem, options, estimate):
            yield from from_decisions.choices(decision, options.margin)
    yield from (each for each in recorded if each.basis is Basis.HINT)
    if now.estimated:
        yield now.estimated
    if now.may_launch and is_long(problem):
        _look_for_communities(problem, estimate)
    if now.may_launch and options.mode == "auto" and now.wait and _is_unsure(estimate):
        now.wait()
        checked = from_decisions.choices(found, options.margin) if (found := check(problem, options, estimate)) else ()
        yield from (dataclasses.replace(each, is_settled=False) for each in checked)
    yield from estimate.choices()
    yield from _defaults(problem, f"no {problem.case.op} record to estimate from")


def _look_for_communities(problem: Problem, estimate: Estimate) -> None:
    with suppress(MemoryError):
        if estimate.may_use_communities:
            reordering.look_for_communities(problem)


def _is_unsure(estimate: Estimate) -> bool:
    """Whether the estimate's pick needs a check: it may lose to the vendor, or reorder the rows for no gain."""
    first = next(estimate.choices(), None)
    if not (first and first.time_us):
        return False
    gain = (estimate.vendor_us or math.inf) / first.time_us
    if not estimate.is_long:
        has_lost = any(each.candidate.is_vendors for each in estimate.predictor.nearby_winners)
        return gain < _LIKELY_GAIN or (has_lost and estimate.vendor_us is not None)
    return reordering.reorders(first.candidate) or gain < _SURE_GAIN or not estimate.knows_the_vendor


def _defaults(problem: Problem, cause: str) -> Iterator[Choice]:
    """The kernels that serve this structure when nothing is known."""
    for spec in sorted((each for each in problem.specs if each.file.untuned), key=lambda each: each.generality):
        space, rule = problem.space(spec), spec.file.serves_when
        if space.serves_untuned and space.is_legal(configuration := space.default()):
            why = f"{cause}; this is the default for {'any matrix' if rule == '1' else f'matrices with {rule}'}"
            yield Choice(Candidate(spec.name, configuration), Basis.DEFAULT, why)
