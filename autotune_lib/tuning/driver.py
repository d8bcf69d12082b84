"""Tunes one case of one matrix: every kernel's search, then the finals, then the records."""

import dataclasses
import datetime
import time
from pathlib import Path

import kernel_tuner

import autotune_lib
from autotune_lib.database.records import Record
from autotune_lib.gpu import cusparse
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.hashing import fingerprint, random_values
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Candidate, Case
from autotune_lib.specs.spec import specs_for
from autotune_lib.tuning import finals
from autotune_lib.tuning.journal import Journal
from autotune_lib.tuning.results import CaseResult
from autotune_lib.tuning.search import Search
from autotune_lib.tuning.settings import Settings


def tune(device: Device, name: str, matrix: Csr, case: Case, settings: Settings, journal_path: Path) -> CaseResult:
    started = time.perf_counter()
    sensor = None if settings.energy == "none" else _sensor(device)
    with device.setup():
        matrix = matrix.moved(device.xp)
        if matrix.values is not None:
            # Records serve any values on this structure, and with these every lost or misplaced term shows.
            matrix = dataclasses.replace(matrix, values=random_values(device.xp, matrix.nnz, "tuning"))
        problem, identity = Problem(device, matrix, features_of(matrix), case), fingerprint(matrix)
        sample, journal = problem.operation.sample(matrix, case), Journal(journal_path, identity, case, settings)
        specs = {spec.name: spec for spec in specs_for(case.op, case.dtype)}

        search = Search(problem, sample, settings, journal, sensor)
        trials = [trial for spec in specs.values() for trial in search.run(spec)]
        candidates = [*finals.shortlist(trials), *map(Candidate, problem.operation.vendor_kernels)]
        ranked = finals.race(problem, finals.enter(problem, sample, candidates, search.skipped))
        vendor = next((finalist for finalist in ranked if finalist.candidate.kernel not in specs), None)
        ranked = [finalist for finalist in ranked if finalist is vendor or finalist.candidate.kernel in specs]
        if sensor:
            few = [finalist for finalist in ranked if finalist is ranked[0] or finalist is vendor]
            finals.add_energy(problem, few if settings.energy == "winner" else ranked, sensor)

    versions = {
        "autotune_lib": autotune_lib.__version__,
        "kernel_tuner": kernel_tuner.__version__,
        "backend": settings.backend,
        **device.versions(),
        **({"cusparse": cusparse.version(device)} if vendor else {}),
    }
    records = [
        Record(
            gpu=device.gpu.model,
            **dataclasses.asdict(case),
            fingerprint=identity,
            kernel=finalist.candidate.kernel,
            source_hash="" if finalist is vendor else specs[finalist.candidate.kernel].source_hash,
            parameters=finalist.candidate.parameters,
            time_us=finalist.time_us,
            energy_uj=finalist.energy_uj,
            vendor=vendor.candidate.kernel if vendor else None,
            vendor_us=vendor.time_us if vendor else None,
            matrix=name,
            features=dict(problem.features),
            versions=versions,
            date=datetime.date.today().isoformat(),
            origin="measured",
        )
        for finalist in finals.worth_keeping(ranked)
    ]
    return CaseResult(
        case=case,
        fingerprint=identity,
        trials=trials,
        skipped=search.skipped,
        records=records,
        new_trials=journal.added,
        compile_s=search.compile_s,
        tuning_s=time.perf_counter() - started - search.compile_s,
    )


def _sensor(device: Device) -> EnergySensor | None:
    try:
        return EnergySensor(device.gpu.uuid)
    except GpuError as error:
        print(f"Energy is not measured: {error}")
        return None
