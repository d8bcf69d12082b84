"""The output of a dry run: the jobs that are left, and their duration as estimated from the published campaigns."""

import math
import statistics
from collections import defaultdict
from functools import cache

from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import Job, recordings
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.matrix.readers.names import parts_of
from autotune_lib.ops import OPERATIONS

_NEAREST = 5
# The seconds to start a job, to compile for a GPU model, to tune a case with no precedent, and to measure its energy.
_START_S, _COMPILING_S, _KERNEL_CASE_S, _ENERGY_S = 5.0, 120.0, 20.0, 1.0
_UNKNOWN_ENTRIES, _BYTES_EACH, _PACKED_BYTES_EACH = 1e6, 16, 4


def _entries(matrix: Input) -> float:
    """Estimates the matrix's number of stored entries without opening its file."""
    if matrix.recipe:
        return matrix.recipe.size()[2]
    if not (matrix.file and matrix.file.exists()):
        return _UNKNOWN_ENTRIES
    is_packed = matrix.file.suffix.lower() in (".npz", ".mat") or parts_of(matrix.file).packing
    return max(1, matrix.file.stat().st_size / (_PACKED_BYTES_EACH if is_packed else _BYTES_EACH))


@cache
def _published() -> dict[str, list[tuple[float, float]]]:
    """For each operation, the size (entries times width) and the seconds of tuning of each published case."""
    found = defaultdict(list)
    for job in recordings():
        for result in job.cases:
            if result.records and result.new_trials:
                seconds = result.tuning_s * len(result.trials) / result.new_trials
                found[result.case.op].append((result.records[0].features["nnz"] * result.case.width, seconds))
    return found


@cache
def _case_s(op: str, doublings: int) -> float:
    """The seconds to tune a case with 2**doublings entries times features, from the nearest published cases."""
    cases = sorted(_published()[op], key=lambda case: abs(math.log2(case[0]) - doublings))[:_NEAREST]
    if not cases:
        return _KERNEL_CASE_S
    return statistics.median(seconds for _, seconds in cases) * max(1, 2**doublings / max(work for work, _ in cases))


def job_s(job: Job) -> float:
    if not job.gpu:
        return _START_S
    if job.kernel:
        return _START_S + _KERNEL_CASE_S * len(job.kernel.dtypes)
    total, entries = _START_S, _entries(job.matrix)
    for use, _, width in job.work.requests():
        for op in (use.op, *OPERATIONS[use.op].step_operations):
            work = entries * use.heads * (width if OPERATIONS[op].has_width else 1)
            total += _case_s(op, round(math.log2(work))) + _ENERGY_S * (job.work.energy != "none" and op != "spmv")
    return total


def forecast(workflow: Workflow) -> str:
    left = list(workflow.left().values())
    lines, longest = [f"{len(left)} of {len(workflow.jobs)} jobs to run"], 0.0
    for model in dict.fromkeys(job.gpu for job in left):
        jobs = [job for job in left if job.gpu == model]
        cards = min(len(jobs), workflow.cards[model or ""] or 1)
        seconds = sum(map(job_s, jobs)) / cards + _COMPILING_S * any(job.gpu and not job.kernel for job in jobs)
        lines.append(f"  {model or 'replay'}: {len(jobs)} jobs, about {_duration(seconds)} with {cards} at a time")
        longest = max(longest, seconds)
    return "\n".join([*lines, f"Estimated time: {_duration(longest)}"])


def _duration(seconds: float) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
