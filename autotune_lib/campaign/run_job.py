"""Carries out one job: tunes its matrix on a free card, or replays its recording."""

from pathlib import Path

import numpy as np

from autotune_lib.campaign.inputs import with_random_values
from autotune_lib.campaign.jobs import RECORDINGS, Job, JobResult
from autotune_lib.campaign.locks import free_gpu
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
        recording = None if job.gpu else _recording(job, matrix)
    except (ValueError, OSError) as error:
        JobResult(matrix=job.matrix.name, error=str(error)).write(output)
        return
    if recording:
        wanted = [r for r in recording.cases if job.work.includes(r.case.op, r.case.dtype)]
        cases = [replay(recorded, job.work) for recorded in wanted]
    else:
        cases = _tune_cases(job, matrix, output.with_name("trials.jsonl"))
    JobResult(matrix=job.matrix.name, cases=cases).write(output)


def _recording(job: Job, matrix: Csr | None) -> JobResult:
    if job.recording:
        return JobResult.read(job.recording)
    assert matrix
    identity = fingerprint(matrix)
    for recording in map(JobResult.read, sorted(RECORDINGS.glob("*.json.gz"))):
        if any(result.fingerprint == identity for result in recording.cases):
            return recording
    raise ValueError("no GPU is visible, and this matrix has no published measurements to replay: tune it on a GPU")


def _tune_cases(job: Job, matrix: Csr | None, journal: Path) -> list[CaseResult]:
    cards = [gpu for gpu in driver.visible_gpus() if gpu.model == job.gpu]
    if not cards:
        raise driver.GpuError(f"this job needs an {job.gpu}, and none is visible")
    with free_gpu(cards) as gpu:
        device = devices.open_device(gpu.index)
        with device.setup():
            matrix = matrix.moved(device.xp) if matrix else job.matrix.load(device.xp)
            if job.work.random_values:
                matrix = with_random_values(matrix)
            return list(tune(device, job.matrix.name, matrix, job.work.cases(matrix), job.work, journal))
