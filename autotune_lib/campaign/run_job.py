"""Carries out one job: tunes its matrix on a free card, or replays its recording."""

from pathlib import Path

import numpy as np

from autotune_lib.campaign.jobs import RECORDINGS, Job, JobResult
from autotune_lib.campaign.locks import free_gpu
from autotune_lib.campaign.summary import label
from autotune_lib.gpu import device as devices
from autotune_lib.gpu import driver
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.tuning.driver import tune
from autotune_lib.tuning.replay import replay
from autotune_lib.tuning.results import CaseResult


def run_job(job: Job, output: Path) -> None:
    """A bad matrix is this job's result, so that the other jobs still reach the database."""
    try:
        # A file is read before the wait for a card, while another job measures.
        matrix = job.matrix.load(np) if job.matrix.file or (job.matrix.recipe and not job.gpu) else None
        recorded = [] if job.gpu else _recorded(job, matrix)
    except (ValueError, OSError) as error:
        JobResult(matrix=job.matrix.name, error=str(error)).write(output)
        return
    if job.gpu:
        cases = _tune_cases(job, matrix, output.with_name("trials.jsonl"))
    else:
        cases = [replay(result, job.work) for result in recorded]
    JobResult(matrix=job.matrix.name, cases=cases).write(output)


def _recorded(job: Job, matrix: Csr | None) -> list[CaseResult]:
    if job.recording:
        return [r for r in JobResult.read(job.recording).cases if job.work.includes(r.case.op, r.case.dtype)]
    assert matrix
    identity, wanted = fingerprint(matrix), job.work.cases(job.work.as_measured(matrix))
    recordings = map(JobResult.read, sorted(RECORDINGS.glob("*.json.gz")))
    found = {result.case: result for each in recordings for result in each.cases if result.fingerprint == identity}
    if missing := [label(case) for case in wanted if case not in found]:
        raise ValueError(f"no GPU is visible, and there is no published measurement of {missing[0]} to replay")
    return [found[case] for case in wanted]


def _tune_cases(job: Job, matrix: Csr | None, journal: Path) -> list[CaseResult]:
    cards = [gpu for gpu in driver.visible_gpus() if gpu.model == job.gpu]
    if not cards:
        raise driver.GpuError(f"this job needs an {job.gpu}, and none is visible")
    with free_gpu(cards) as gpu:
        device = devices.open_device(gpu.index)
        with device.setup():
            matrix = job.work.as_measured(matrix.moved(device.xp) if matrix else job.matrix.load(device.xp))
            return list(tune(device, job.matrix.name, matrix, job.work.cases(matrix), job.work, journal))
