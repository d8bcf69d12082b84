"""Picks the kernel that a matrix starts with, from the best founded to the least, and says whether it may change."""

import itertools
from collections.abc import Iterable, Iterator

from autotune_lib.database.decisions import Method
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.binding import Problem, source_hash
from autotune_lib.runtime import cold_start, energy_choice, knowledge, one_offs
from autotune_lib.runtime.estimate import Estimate, Guess, defaults
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.online import Online
from autotune_lib.runtime.probe import probe
from autotune_lib.runtime.schedule import Earning, Schedule
from autotune_lib.runtime.workload import Choice, Workload
from autotune_lib.specs.spec import catalogue

_FINISHED: tuple[Method, ...] = ("online", "probe")
_RECALLED: dict[str, tuple[Method, ...]] = {"probe": _FINISHED, "online": ("unfinished", *_FINISHED)}


def choose(workload: Workload, uploaded: Problem) -> Choice:
    """`uploaded` is the workload's problem with the matrix on the device. Call it inside `device.setup`."""
    estimate = Estimate(workload.problem, workload.options, may_reorder=workload.options.mode == "probe")
    frugal = energy_choice.from_records(workload.problem, workload.fingerprint, workload.options)
    for_time = (
        energy_choice.admitted(each, uploaded.case, workload.options) for each in _choices(workload, uploaded, estimate)
    )
    for explanation in itertools.chain(frugal, for_time):
        try:
            return Choice(explanation, cold_start.bind(workload, uploaded, workload.checked(explanation._candidate)))
        except Unsuitable:
            estimate.refuse(explanation._candidate)
    raise ValueError(f"no {uploaded.case.op} kernel can take this matrix in {uploaded.case.dtype}")


def predict(workload: Workload) -> Explanation:
    """The first choice for time. Formats are tried where the matrix is, and nothing is compiled or launched."""
    problem, estimate = workload.problem, Estimate(workload.problem, workload.options)
    for explanation in _choices(workload, problem, estimate):
        try:
            if spec := catalogue().get(explanation.kernel):
                problem.store(spec, problem.space(spec).settings(explanation.parameters))
            return explanation
        except Unsuitable:
            estimate.refuse(explanation._candidate)
    raise ValueError(f"no {problem.case.op} kernel can take this matrix in {problem.case.dtype}")


def schedule_for(workload: Workload, choice: Choice) -> Schedule | None:
    """None if the choice is final."""
    options, basis = workload.options, choice.explanation.basis
    if options.deterministic or not workload.problem.matrix.nnz or choice.explanation.energy_uj:
        return None
    if options.mode == "online":
        return Online(workload, choice)
    is_measured = basis in ("record", "probe") or (basis == "online" and knowledge.recall(workload, *_FINISHED))
    return Earning(workload, choice) if options.mode == "auto" and not is_measured else None


def _choices(workload: Workload, uploaded: Problem, estimate: Estimate) -> Iterator[Explanation]:
    problem, options = workload.problem, workload.options
    if options.deterministic or not problem.matrix.nnz:
        cause = "deterministic mode reads no database" if options.deterministic else "the matrix has no entries"
        yield from _defaults(problem, cause)
        return
    from_records = list(_from_records(workload))
    yield from (each for each in from_records if each.basis == "record")
    if decision := knowledge.recall(workload, *_RECALLED.get(options.mode, (*_FINISHED, "unfinished"))):
        yield from knowledge.explanations(decision, options.margin)

    if options.mode == "replay":
        why = "replay mode, and no decision is stored for this matrix"
        yield from (Explanation(each.kernel, each.parameters, "vendor", why) for each in estimate.vendors())
        yield from _defaults(problem, f"{why}, nor can cuSPARSE take it")
        return
    if options.mode == "probe" and (decision := probe(workload, uploaded, estimate)):
        yield from knowledge.explanations(decision, options.margin)
    yield from (each for each in from_records if each.basis == "hint")
    if workload.estimated:
        yield workload.estimated
    if estimate.predictor.neighbours:
        if options.mode == "auto":
            yield from _estimated(estimate, one_offs.already_loaded(problem, estimate), one_offs.REASON)
        yield from _estimated(estimate, estimate.ranked(), "the fastest")
    yield from _defaults(problem, f"no {problem.case.op} record to estimate from")


def _from_records(workload: Workload) -> Iterator[Explanation]:
    for record, path, unordered_us in knowledge.winners(workload):
        kernel = (record.kernel, record.parameters)
        if record.gpu != workload.device.gpu.model:
            yield Explanation(*kernel, "hint", f"fastest on this matrix on another model, the {record.gpu}, in {path}")
        elif source_hash(record.candidate) != record.source_hash:
            why = f"fastest on this matrix before the kernel was edited, in {path}; tune again to confirm it"
            yield Explanation(*kernel, "hint", why)
        else:
            why = f"fastest on this matrix, {record.origin} on the {record.gpu}, in {path}"
            yield Explanation(
                *kernel, "record", why, record.time_us, record.vendor, record.vendor_us, _unordered_us=unordered_us
            )


def _estimated(estimate: Estimate, guesses: Iterable[Guess], reason: str) -> Iterator[Explanation]:
    nearest = estimate.predictor.neighbours[0].subject.records[0]
    why = f"{reason}, by the cost model and the nearest records, such as {nearest.matrix}'s on the {nearest.gpu}"
    vendor = next(iter(estimate.vendor_names), None)
    for candidate, time_us in guesses:
        vendor_us = estimate.vendor_us(vendor) if vendor else None
        yield Explanation(candidate.kernel, candidate.parameters, "estimate", why, time_us, vendor, vendor_us)


def _defaults(problem: Problem, cause: str) -> Iterator[Explanation]:
    for candidate, rule in defaults(problem):
        why = f"{cause}; this is the default for {'any matrix' if rule == '1' else f'matrices with {rule}'}"
        yield Explanation(candidate.kernel, candidate.parameters, "default", why)
