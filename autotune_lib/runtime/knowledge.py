"""Records and stored decisions, as the scheduler sees them. A file that cannot be used gives one warning."""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from autotune_lib import paths
from autotune_lib.database import decisions, store
from autotune_lib.database.decisions import Decision, Method, Timing
from autotune_lib.database.nearest import Neighbour, nearest
from autotune_lib.database.records import Record
from autotune_lib.ops.binding import Problem, source_hash
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate
from autotune_lib.runtime.explanation import Explanation, Measured
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.prediction import NEIGHBOURS
from autotune_lib.runtime.reordering import reorders, unordered_us
from autotune_lib.runtime.workload import Workload

_HOW = {"probe": "a probe", "online": "an online search", "unfinished": "an online search that has not ended"}


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


@contextmanager
def _tolerated() -> Iterator[None]:
    try:
        yield
    except store.DatabaseError as error:
        warn_once(f"{error}; kernels are chosen without it")


def databases(options: Options) -> list[Path]:
    """The files to look in, in order."""
    if options.database:
        return [Path(options.database)]
    usual = (folder / paths.DATABASE_NAME for folder in (paths.DEFAULT_RESULTS, paths.PUBLISHED))
    return [path for path in usual if path.exists()]


def records(options: Options, gpu: str, case: Case, fingerprint: str | None) -> Iterator[tuple[list[Record], Path]]:
    """What `store.find` gives, from each database that has any."""
    for path in databases(options):
        found = []
        with _tolerated():
            found = store.find(path, gpu, case, fingerprint)
        if found:
            yield found, path


def rejected(options: Options, op: str) -> set[str]:
    """What the databases know of wrong parameters, in any dtype and on any GPU."""
    tokens: set[str] = set()
    for path in databases(options):
        with _tolerated(), store.reading(path) as connection:
            tokens.update(*(record.rejected for record in store.select(connection, "WHERE op = ?", [op])))
    return tokens


def winners(workload: Workload) -> Iterator[tuple[Record, Path, float | None]]:
    """From each database, the fastest record of this very structure and case: on this GPU model, or else another.

    Each comes with the best time beside it that needs no reordering. TF32 is only allowed, so records without it count.
    So do those without wide values, which no campaign tunes.
    """
    problem = workload.problem
    for case in dict.fromkeys([problem.case, problem.case.without("tf32").without("wide")]):
        for found, path in records(workload.options, problem.device.gpu.model, case, workload.fingerprint):
            # Only the winner counts. If it cannot be used, a slower record is no better founded than an estimate.
            if problem.accepts(found[0].candidate):
                rivals = (each for each in found if each.gpu == found[0].gpu and problem.accepts(each.candidate))
                yield found[0], path, unordered_us(rivals) if reorders(found[0].candidate) else None


def neighbours(problem: Problem, options: Options) -> list[Neighbour]:
    found = []
    for path in databases(options):
        with _tolerated():
            found += nearest(path, problem.device.gpu, problem.case, problem.features, NEIGHBOURS)
    return sorted(found, key=lambda neighbour: neighbour.distance)[:NEIGHBOURS]


def timing(candidate: Candidate, time_us: float | None) -> Timing:
    fields = {"kernel": candidate.kernel, "parameters": candidate.parameters, "source_hash": source_hash(candidate)}
    return Timing.model_validate(fields | {"time_us": time_us})


def _path(workload: Workload, method: Method) -> Path:
    return decisions.path_of(workload.device.gpu.model, workload.problem.case, workload.fingerprint, method)


def recall(workload: Workload, *methods: Method) -> Decision | None:
    """The first stored decision of these kinds that was made with today's kernels."""
    for method in methods:
        with _tolerated():
            decision = decisions.read(_path(workload, method))
            if decision and decision.ranked(1) and all(_is_current(workload, each) for each in decision.timings):
                return decision
    return None


def _is_current(workload: Workload, each: Timing) -> bool:
    return workload.problem.accepts(each.candidate) and source_hash(each.candidate) == each.source_hash


def decide(workload: Workload, method: Method, timings: Sequence[Timing], sampled_share: float = 1.0) -> Decision:
    problem = workload.problem
    return Decision(
        method=method,
        gpu=problem.device.gpu.model,
        case=problem.case,
        fingerprint=workload.fingerprint,
        shape=problem.matrix.shape,
        nnz=problem.matrix.nnz,
        timings=list(timings),
        sampled_share=sampled_share,
        date=datetime.date.today().isoformat(),
    )


def remember(workload: Workload, decision: Decision) -> None:
    try:
        decisions.write(_path(workload, decision.method), decision)
    except store.DatabaseError as error:
        warn_once(f"{error}; what is measured now lasts only for this process")


def explanations(decision: Decision, margin: float) -> Iterator[Explanation]:
    """Its candidates, the winner first."""
    by_time = decision.ranked(1)
    timed = tuple(Measured(each.kernel, each.parameters, each.time_us or 0) for each in by_time)
    vendor = next((each for each in by_time if each.candidate.is_vendors), None)
    name, vendor_us = (vendor.kernel, vendor.time_us) if vendor else (None, None)
    where = f"{decision.sampled_share:.0%} of the entries" if decision.sampled_share < 1 else "this matrix"
    origin = f"{len(timed)} timed on {where} by {_HOW[decision.method]}, on {decision.date}"
    rival_us = unordered_us(by_time) if decision.sampled_share == 1 else None
    for each in decision.ranked(margin):
        why = f"the best of {origin}"
        if each.candidate.is_vendors and not by_time[0].candidate.is_vendors:
            why = f"no kernel of ours took at most {margin:g} times its time, among {origin}"
        basis = "probe" if decision.method == "probe" else "online"
        times = (each.time_us, name, vendor_us, timed)
        yield Explanation(each.kernel, each.parameters, basis, why, *times, _unordered_us=rival_us)
