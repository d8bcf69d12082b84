"""Tunes the cases of a matrix, or a kernel on plain arrays: the searches, then the finals, then the records."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from pathlib import Path

from autotune_lib.database import rejections
from autotune_lib.database.objectives import ranked
from autotune_lib.gpu.arrays import HOST
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.gpu.nvml import other_processes
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops.case import Case
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix, own_arrays
from autotune_lib.programs.features import find_features
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.probe import compile_all
from autotune_lib.specs.array_spec import ArraySpec, token_of
from autotune_lib.specs.shapes import legal_when
from autotune_lib.specs.space import Configuration
from autotune_lib.specs.table import starting_point
from autotune_lib.tuning import finals
from autotune_lib.tuning.journal import Journal, Journals
from autotune_lib.tuning.results import WRONG, CaseResult, Trial
from autotune_lib.tuning.samples import samples_of
from autotune_lib.tuning.search import Search
from autotune_lib.tuning.settings import Settings
from autotune_lib.tuning.small_check import SmallCheck


def tune(
    device: Device, name: str, matrix: Csr, cases: Sequence[Case], settings: Settings, journal_path: Path
) -> Iterator[CaseResult]:
    """`matrix` is on the device and has values near 1, if any. A case with a composite must come after its steps.

    Run this inside `device.setup`.
    """
    device_matrix = DeviceMatrix(device, matrix, own_arrays(matrix))
    found = find_features(device, matrix)
    journals, results = Journals(journal_path, found.fingerprint, settings), dict[Case, CaseResult]()

    def best(step: Problem, from_vendor: bool) -> list[Candidate]:
        records = (record for record in results[step.case].records if record.candidate.is_vendors == from_vendor)
        return [record.candidate for record in ranked(records, settings.objective, settings.max_slowdown)]

    for case in cases:
        problem = Problem.of_matrix(device_matrix, found.features, case, found.fingerprint).narrowed()
        results[case] = _tune_case(problem, name, settings, journals.of(case), problem.composites(best))
        results[case].error = _failure_of_own_kernels(problem, results[case])
        yield results[case]


def _failure_of_own_kernels(problem: Problem, result: CaseResult) -> str | None:
    """An error for a user's kernel of which no configuration worked, or it would just seem to have lost."""
    for spec in (each for each in problem.specs if not each.is_shipped):
        causes = [trial.failure for trial in result.trials if trial.kernel == spec.name and trial.failure]
        if causes and all(record.kernel != spec.name for record in result.records):
            return f"{spec.path}: no configuration works in {problem.case.dtype}: {causes[-1]}"
    return None


def tune_arrays(problem: Problem, spec: ArraySpec, settings: Settings, journal_path: Path) -> CaseResult:
    """Raises ValueError if no configuration is right. Run this inside `device.setup`."""
    sizes = problem.fingerprint
    journal = Journals(journal_path, f"{sizes} {spec.check}", settings).of(problem.case)
    default = Candidate(spec.name, starting_point(problem.space(spec)) or {})
    check = SmallCheck(problem, spec)
    if mistake := check.mistake(default.parameters):
        raise ValueError(f"{spec.path}: the default differs from the reference {mistake}")
    result = _tune_case(problem, sizes or "its fixed sizes", settings, journal, [], check.mistake)
    wrong = [trial for trial in result.trials if trial.is_wrong]
    rejected = rejections.note(
        spec.source_hash,
        f"{problem.device.gpu.model} {problem.case.dtype} {sizes}",
        wrong=[token_of(spec.source_hash, trial.parameters) for trial in result.trials if trial.is_harmful],
        right=[token_of(spec.source_hash, trial.parameters) for trial in result.trials if trial.time_us],
    )
    known = {"owner": spec.owner, "rejected": sorted(rejected), "passed_checks": spec.check}
    result.records = [
        each.model_copy(update=known | {"legal_when": legal_when(problem.space(spec), each.parameters)})
        for each in result.records
    ]
    if all(record.candidate.is_vendors for record in result.records):
        causes = result.failure_counts().most_common(2)
        why = "; ".join([f"{count} of {len(result.trials)}: {cause}" for cause, count in causes] or result.skipped)
        raise ValueError(
            f"no configuration works in {problem.case.dtype}: {why or 'none is legal and can be launched'}"
        )
    if spec.file.unreferenced and not check.sizes:
        result.notes.append(
            f"there is no reference for {' or '.join(spec.file.unreferenced)}, "
            f"so results are checked only against those of the default, {default.listed()}"
        )
    if spec.idle:
        result.notes.append(
            f"neither the source nor the launch uses {' or '.join(spec.idle)}, "
            "so configurations that differ only there are tried once"
        )
    if trial := next((each for each in wrong if each.parameters == default.parameters), None):
        result.error = (
            f"{spec.path}: the default, {default.listed()}, gives a {trial.failure}. "
            "The records of the others are stored. Mend the kernel, or change the default"
        )
    return result


def _tune_case(
    problem: Problem,
    name: str,
    settings: Settings,
    journal: Journal,
    composites: list[Candidate],
    last_check: Callable[[Configuration], str | None] = lambda _: None,
) -> CaseResult:
    """`last_check` tells what is wrong with a finalist of ours that is right on the problem itself."""
    started, sensor, sample_of = time.perf_counter(), _sensor(problem.device, settings), samples_of(problem, journal)
    search = Search(problem, sample_of, settings, journal, sensor)
    trials = journal.in_order(search.run())
    others = [other_processes(problem.device.gpu.uuid)]
    qualifiers = finals.qualifiers(problem, trials, for_energy=settings.objective != "time")
    default = _default(problem, trials)
    candidates = [
        *qualifiers,
        *([default] if default and default not in qualifiers else []),
        *map(Candidate, problem.vendor_kernels),
        *composites,
    ]
    wait(compile_all(problem, candidates) if problem.has_matrix else ())
    entered = [
        each for one in candidates for each in finals.enter(problem, sample_of(one.parameters), [one], search.skipped)
    ]
    for finalist in (each for each in entered if each.is_right and not each.candidate.is_vendors):
        finalist.mistake = last_check(finalist.candidate.parameters)
    for finalist in (each for each in entered if each.mistake):
        candidate = finalist.candidate
        search.skipped.append(f"{candidate.kernel}: wrong result with {candidate.parameters}: {finalist.mistake}")
        failed = {"time_us": None, "failure": f"{WRONG} in the finals: {finalist.mistake}"}
        trials = [t.model_copy(update=failed) if Candidate(t.kernel, t.parameters) == candidate else t for t in trials]
    raced = finals.race(problem, [finalist for finalist in entered if finalist.is_right])
    raced = finals.without_chance_gains(problem, raced, default)
    vendor = next((finalist for finalist in raced if finalist.candidate.is_vendors), None)
    raced = [finalist for finalist in raced if finalist is vendor or not finalist.candidate.is_vendors]
    if sensor:
        few = [finalist for finalist in raced if finalist is raced[0] or finalist is vendor]
        finals.add_energy(problem, few if settings.energy_scope == "winner" else raced, sensor)
    others.append(other_processes(problem.device.gpu.uuid))
    most_others = max((count for count in others if count is not None), default=None)
    default_us = next((finalist.time_us for finalist in raced if finalist.candidate == default), None)
    return CaseResult(
        case=problem.case,
        fingerprint=problem.fingerprint,
        trials=trials,
        skipped=search.skipped,
        records=finals.records_of(problem, name, raced, trials, search.backend, most_others, default_us),
        new_trials=journal.added,
        compile_s=search.compile_s,
        tuning_s=time.perf_counter() - started - search.compile_s,
    )


def _default(problem: Problem, trials: Sequence[Trial]) -> Candidate | None:
    """The default of a kernel on plain arrays, if it has worked. The gain of tuning is counted from it."""
    if problem.has_matrix:
        return None
    parameters = starting_point(problem.space(problem.specs[0]))
    return next((Candidate(t.kernel, t.parameters) for t in trials if t.time_us and t.parameters == parameters), None)


def _sensor(device: Device, settings: Settings) -> EnergySensor | None:
    if settings.energy == "none" or (device.gpu.index == HOST and not settings.needs_sensor):
        return None
    try:
        if device.gpu.index == HOST:
            raise GpuError("a kernel in C runs on the processor, which NVML does not measure")
        return EnergySensor(device.gpu.uuid, is_needed=settings.needs_sensor)
    except GpuError as error:
        if settings.needs_sensor:
            raise GpuError(f"energy was asked for, but there is no sensor: {error}") from None
        print(f"Energy is not measured: {error}")
        return None
