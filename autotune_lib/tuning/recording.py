"""Turns the finalists of one case into its records."""

import dataclasses
import datetime
from collections.abc import Sequence

import kernel_tuner

import autotune_lib
from autotune_lib.binding.problem import Problem
from autotune_lib.database.records import Record
from autotune_lib.gpu import cublas, cusparse
from autotune_lib.specs.facts import GPU_FACTS
from autotune_lib.tuning.finals import Finalist, worth_keeping
from autotune_lib.tuning.results import Trial, slowdowns


def records_of(
    problem: Problem,
    name: str,
    raced: Sequence[Finalist],
    trials: Sequence[Trial],
    backend: str,
    other_processes: int | None = None,
) -> list[Record]:
    """`raced` is fastest first."""
    device = problem.device
    vendor = next((finalist for finalist in raced if finalist.candidate.is_vendors), None)
    versions = {
        "autotune_lib": autotune_lib.__version__,
        "kernel_tuner": kernel_tuner.__version__,
        "backend": backend,
        **device.versions(),
    }
    if vendor:
        library = vendor.candidate.kernel.partition("_")[0]
        versions[library] = {"cublas": cublas, "cusparse": cusparse}[library].version(device)
    return [
        Record(
            gpu=device.gpu.model,
            **dataclasses.asdict(problem.case),
            fingerprint=problem.fingerprint,
            kernel=finalist.candidate.kernel,
            source_hash=problem.source_hash(finalist.candidate),
            parameters=finalist.candidate.parameters,
            time_us=finalist.time_us,
            energy_uj=finalist.energy_uj,
            reading=finalist.reading,
            vendor=vendor.candidate.kernel if vendor else None,
            vendor_us=vendor.time_us if vendor else None,
            matrix=name,
            features={**problem.features, **{fact: problem.facts[fact] for fact in GPU_FACTS}},
            versions=versions,
            date=datetime.date.today().isoformat(),
            origin="measured",
            other_processes=other_processes,
            slowdowns=slowdowns(trials, finalist.candidate.kernel),
        )
        for finalist in worth_keeping(raced)
    ]
