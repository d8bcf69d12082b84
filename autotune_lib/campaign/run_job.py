"""Carries out one job: tunes its matrix or kernel on a free card, or replays its recording."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from autotune_lib.campaign.bandwidth import copy_bandwidth_gb_s, floor_us
from autotune_lib.campaign.folders import shown
from autotune_lib.campaign.gpus import free_gpu, is_model
from autotune_lib.campaign.jobs import JOURNAL_NAME, Job, JobResult, recordings
from autotune_lib.campaign.kernel_inputs import KernelInput
from autotune_lib.campaign.summary import label
from autotune_lib.files import is_disk_full
from autotune_lib.gpu import device as devices
from autotune_lib.gpu import driver
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.host import open_host
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops.case import Case
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import load_array_spec
from autotune_lib.specs.registry import using_specs
from autotune_lib.tuning.cases import tune, tune_arrays
from autotune_lib.tuning.replay import replay
from autotune_lib.tuning.results import CaseResult
from autotune_lib.tuning.settings import Settings


def run_job(job: Job, output: Path) -> None:
    """Runs the job and writes its result. A bad matrix or kernel is stored as an error, so other jobs still merge."""
    journal, goal = output.with_name(JOURNAL_NAME), job.work.model_dump(include={"objective", "max_slowdown"})
    result = JobResult(matrix=job.matrix.name, file_digest=job.matrix.file_digest(), **goal)
    try:
        # A file is read before the wait for a card, while another job measures.
        matrix = job.matrix.load(np) if job.matrix.file or (job.matrix.recipe and not job.gpu) else None
        if job.kernel:
            for case in _tune_kernel(job, job.kernel, journal):
                result.cases.append(case)
                result.error = result.error or case.error
        recorded = [] if job.gpu else _recorded(job, matrix)
    except (ValueError, OSError) as error:
        if is_disk_full(error):
            raise
        result.error = shown(str(error))
    else:
        if not job.gpu:
            result.cases = [replay(case, job.work) for case in recorded]
        elif not job.kernel:
            result.cases = _tune_cases(job, matrix, journal)
            result.error = next(filter(None, (case.error for case in result.cases)), None)
    result.write(output)


def _recorded(job: Job, matrix: Csr | None) -> list[CaseResult]:
    if job.work.strategy == "eatss":
        raise ValueError("the strategy eatss needs a GPU's limits, so it cannot be replayed")
    if job.recording:
        return [r for r in JobResult.read(job.recording).cases if job.work.includes(r.case.op, r.case.dtype)]
    assert matrix
    identity, wanted = fingerprint(matrix), job.work.cases(job.work.as_measured(matrix))
    found = {result.case: result for each in recordings() for result in each.cases if result.fingerprint == identity}
    if missing := [label(case) for case in wanted if case not in found]:
        raise ValueError(f"no GPU is visible, and there is no published measurement of {missing[0]} to replay")
    return [found[case] for case in wanted]


@contextmanager
def _device(job: Job) -> Iterator[Device]:
    is_c = job.kernel and job.kernel.is_c
    present = [open_host().gpu] if is_c else driver.visible_gpus()
    cards = [gpu for gpu in present if gpu.model == job.gpu]
    if not (cards := cards or [gpu for gpu in present if is_model(str(job.gpu), gpu.model)]):
        found = ", ".join(dict.fromkeys(gpu.model for gpu in present)) or "no GPU"
        raise driver.GpuError(f"this job needs the model {job.gpu}, and none is visible: found {found}")
    with free_gpu(cards) as gpu:
        device = open_host() if is_c else devices.open_device(gpu.index)
        with device.setup():
            yield device


def _tune_cases(job: Job, matrix: Csr | None, journal: Path) -> list[CaseResult]:
    with using_specs(job.own_specs), _device(job) as device:
        matrix = job.work.as_measured(matrix.moved(device.xp) if matrix else job.matrix.load(device.xp))
        return tuned_cases(device, job.matrix.name, matrix, job.work.cases(matrix), job.work, journal)


def tuned_cases(
    device: Device, name: str, matrix: Csr, cases: Sequence[Case], settings: Settings, journal: Path
) -> list[CaseResult]:
    """The results of tuning, each with the time that its memory traffic alone takes. Call it inside `device.setup`."""
    results = list(tune(device, name, matrix, cases, settings, journal))
    copy_gb_s = copy_bandwidth_gb_s(device)
    return [each.model_copy(update={"floor_us": floor_us(matrix, each.case, copy_gb_s)}) for each in results]


def _tune_kernel(job: Job, kernel: KernelInput, journal: Path) -> Iterator[CaseResult]:
    if not job.gpu:
        raise ValueError("a CUDA kernel is tuned on a GPU, and none is visible: `autotune doctor` says why")
    spec = load_array_spec(kernel.spec)
    with _device(job) as device:
        for dtype in kernel.dtypes:
            yield tune_arrays(Problem.of_arrays(device, spec, dtype, kernel.sizes), spec, job.work, journal)
