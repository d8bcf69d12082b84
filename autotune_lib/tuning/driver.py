"""Tunes the cases of one matrix. For each: every kernel's search, then the finals, then the records."""

import dataclasses
import datetime
import time
from collections.abc import Iterator, Mapping, Sequence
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
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.ops.binding import Problem, source_hash
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate
from autotune_lib.ops.resident import Resident, own_arrays
from autotune_lib.specs.facts import GPU_FACTS
from autotune_lib.specs.spec import specs_for
from autotune_lib.tuning import finals
from autotune_lib.tuning.journal import Journal, Journals
from autotune_lib.tuning.results import CaseResult, slowdowns
from autotune_lib.tuning.search import Search
from autotune_lib.tuning.settings import Settings


def tune(
    device: Device, name: str, matrix: Csr, cases: Sequence[Case], settings: Settings, journal_path: Path
) -> Iterator[CaseResult]:
    """`matrix` is on the device and has values near 1, if any. A case with a pipeline must come after its stages.

    Run this inside `device.setup`.
    """
    resident = Resident(device, matrix, own_arrays(matrix))
    features, identity = features_of(matrix), fingerprint(matrix)
    journals, results = Journals(journal_path, identity, settings), dict[Case, CaseResult]()
    for case in cases:
        results[case] = _tune_case(
            Problem(resident, features, case), name, identity, settings, journals.of(case), results
        )
        yield results[case]


def _tune_case(
    problem: Problem, name: str, identity: str, settings: Settings, journal: Journal, earlier: Mapping[Case, CaseResult]
) -> CaseResult:
    started, device, case = time.perf_counter(), problem.device, problem.case
    sensor = None if settings.energy == "none" else _sensor(device)
    sample = problem.operation.sample(problem.matrix, case)
    search = Search(problem, sample, settings, journal, sensor)
    trials = search.run(specs_for(case.op, case.dtype))

    def best(stage: Problem, from_vendor: bool) -> Candidate | None:
        return next((r.candidate for r in earlier[stage.case].records if r.candidate.is_vendors == from_vendor), None)

    candidates = [
        *finals.shortlist(trials),
        *map(Candidate, problem.operation.vendor_kernels),
        *problem.pipelines(best),
    ]
    entered = finals.enter(problem, sample, candidates, search.skipped)
    search.skipped += [
        f"{f.candidate.kernel}: wrong result with {f.candidate.parameters}" for f in entered if not f.is_right
    ]
    ranked = finals.race(problem, [finalist for finalist in entered if finalist.is_right])
    vendor = next((finalist for finalist in ranked if finalist.candidate.is_vendors), None)
    ranked = [finalist for finalist in ranked if finalist is vendor or not finalist.candidate.is_vendors]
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
            source_hash=source_hash(finalist.candidate),
            parameters=finalist.candidate.parameters,
            time_us=finalist.time_us,
            energy_uj=finalist.energy_uj,
            vendor=vendor.candidate.kernel if vendor else None,
            vendor_us=vendor.time_us if vendor else None,
            matrix=name,
            features={**problem.features, **{name: problem.facts[name] for name in GPU_FACTS}},
            versions=versions,
            date=datetime.date.today().isoformat(),
            origin="measured",
            slowdowns=slowdowns(trials, finalist.candidate.kernel),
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
