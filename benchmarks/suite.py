"""What a user gets on a matrix that the database does not hold, beside the tuned winner and cuSPARSE's best."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from unittest import mock

from autotune_lib import paths
from autotune_lib.campaign.bandwidth import copy_bandwidth_gb_s
from autotune_lib.campaign.bench import first_choice, measure_case
from autotune_lib.campaign.jobs import JOURNAL_NAME
from autotune_lib.database import store
from autotune_lib.gpu.timing import queued_time_us
from autotune_lib.matrix.row_sample import with_rows
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.sample import launch_values
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.communities import communities
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.options import Options, using
from autotune_lib.selection.probe import probe
from autotune_lib.selection.race import CANNOT_RUN
from autotune_lib.selection.reordering import reorders, uses_communities
from autotune_lib.selection.sources import winner_of
from autotune_lib.tuning.cases import tune
from autotune_lib.tuning.settings import Settings
from benchmarks.left_out import LeftOut, Line, no_decisions
from benchmarks.spmv_op import bound_algorithms

_LARGE = 10**8  # entries


def measure(subjects: Iterable[LeftOut], tier: str = "", settings: Settings | None = None) -> Iterator[Line]:
    """With `settings`, each case is tuned here for comparison, and its records are not kept."""
    steps: dict[Case, Line] = {}  # this matrix's earlier cases, from which the vendor's composite is made
    copy_gb_s = 0.0
    for subject in subjects:
        problem = subject.problem
        with problem.device.setup():
            copy_gb_s = copy_gb_s or copy_bandwidth_gb_s(problem.device)
            picks = _users_picks(problem.on(dataclasses.replace(problem.device_matrix, formats={})), subject.database)
            with no_decisions() as folder:
                database = _tuned_in(folder, problem, settings) if settings else paths.PUBLISHED / paths.DATABASE_NAME
                with using(Options(str(database), mode="estimate")):
                    found = measure_case(problem, steps, copy_gb_s, picks, dict(bound_algorithms(problem)))
            line = steps[problem.case] = subject.line | found
            if line["basis"] not in (Basis.RECORD.value, Basis.HINT.value):
                raise ValueError("{matrix}, {case} has no published record for the {gpu}".format(**line))
            line |= _vendor_in_our_order(problem, picks["settled"][0].candidate, line)
        size = "large" if problem.matrix.nnz >= _LARGE else "small"
        yield line | {"tier": tier or size, "has_values": problem.matrix.values is not None}


def _tuned_in(folder: Path, problem: Problem, settings: Settings) -> Path:
    (result,) = tune(problem.device, "", problem.matrix, [problem.case], settings, folder / JOURNAL_NAME)
    store.merge_into(path := folder / paths.DATABASE_NAME, result.records)
    return path


def _users_picks(problem: Problem, database: str) -> dict[str, tuple[Choice, Bound]]:
    """The ladder's first choice and its top, and deterministic mode's pick."""
    options = Options(database)
    first = first_choice(problem, options)
    decision = probe(problem, options, Estimate(problem, options, is_whole=True), first[0].candidate)
    with mock.patch.object(paths, "PUBLISHED", Path(database).parent):
        deterministic = first_choice(problem, Options(deterministic=True))
    settled = winner_of(problem, decision, options, first) if decision else first
    return {"first": first, "settled": settled, "untuned": deterministic}


def _vendor_in_our_order(problem: Problem, ours: Candidate, line: Line) -> Line:
    """The time of cuSPARSE's best algorithm on the rows by their communities, if that is how we take them."""
    device, algorithms = problem.device, [name for name in problem.vendor_kernels if name in line["all_vendor_us"]]
    if not (algorithms and reorders(ours) and any(map(uses_communities, problem.specs_of(ours)))):
        return {}
    if not (found := communities(device, problem.matrix)[0]):
        return {}
    ordered = problem.on(DeviceMatrix(device, with_rows(problem.matrix, found.order)))
    scratch = OPERATIONS[problem.case.op].scratch_operands(ordered.matrix, problem.case, device.xp)
    operands, times_us = launch_values(device, scratch), []
    for name in algorithms:
        with suppress(*CANNOT_RUN):
            times_us.append(queued_time_us(device, ordered.bind(Candidate(name)), operands))
    return {"vendor_reordered_us": round(min(times_us), 3)}
