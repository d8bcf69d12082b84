"""Keeps the shipped database and its recordings in step with the kernels."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import Input, inputs_of
from autotune_lib.campaign.jobs import JOURNAL_NAME, RECORDINGS, JobResult, recording_path
from autotune_lib.campaign.run_job import tuned_cases
from autotune_lib.database import store
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.selection.staleness import staleness
from autotune_lib.specs.registry import catalogue
from autotune_lib.tuning.journal import Journals
from autotune_lib.tuning.results import CaseResult
from benchmarks.card import upload


def recorded(path: Path) -> list[CaseResult]:
    """A recording's cases, without what is of kernels that no longer exist."""

    def trimmed(result: CaseResult) -> CaseResult:
        gone = {trial.kernel for trial in result.trials} - catalogue().keys()
        trials, records = ([e for e in each if e.kernel not in gone] for each in (result.trials, result.records))
        return result.model_copy(update={"trials": trials, "records": records})

    return list(map(trimmed, JobResult.read(path).cases)) if path.exists() else []


def _sound(results: Iterable[CaseResult]) -> list[CaseResult]:
    """The cases whose kernels are unedited, and that had the GPU to themselves."""
    is_stale = staleness()
    return [each for each in results if not any(is_stale(r) or r.other_processes for r in each.records)]


def tune(device: Device, campaign: Campaign, sources: Sequence[Input] = ()) -> Iterator[tuple[str, list[CaseResult]]]:
    """Tunes and publishes the cases that have no sound recording against this cuSPARSE. Yields them for each matrix."""
    for source in sources or inputs_of(campaign):
        with device.setup():
            results = _tune_matrix(device, campaign, source)
        yield source.name, results


def _tune_matrix(device: Device, campaign: Campaign, source: Input) -> list[CaseResult]:
    (device_matrix, found), path = upload(device, campaign, source), recording_path(device.gpu.model, source.name)
    earlier = [each for each in recorded(path) if each.fingerprint == found.fingerprint]
    done = {each.case for each in _sound(earlier) if all(r.knows_the_vendor for r in each.records)}
    cases = _lacking(device_matrix.matrix, campaign.cases(device_matrix.matrix), done)
    if not cases:
        return []
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, JOURNAL_NAME)
        _take_over(Journals(journal, found.fingerprint, campaign), [each for each in earlier if each.case in cases])
        results = tuned_cases(device, source.name, device_matrix.matrix, cases, campaign, journal)
    store.merge_into(paths.PUBLISHED / paths.DATABASE_NAME, (record for each in results for record in each.records))
    JobResult(matrix=source.name, cases=list({each.case: each for each in (*earlier, *results)}.values())).write(path)
    return results


def _lacking(matrix: Csr, cases: Sequence[Case], done: set[Case]) -> list[Case]:
    """The cases to tune, with the steps of their composites, which are made from the steps' winners."""
    lacking = set(cases) - done
    composites = filter(None, (OPERATIONS[case.op].composite(matrix, case) for case in lacking))
    steps = {step.tuned_as for composite in composites for step in composite.steps.values()}
    return [case for case in cases if case in lacking or case in steps]


def _take_over(journals: Journals, results: Sequence[CaseResult]) -> None:
    """Copies the recorded trials of unedited kernels into the journal, so that they are not measured again."""
    specs = catalogue()
    for result in results:
        ours = (record for record in result.records if record.kernel in specs)
        unedited = {record.kernel for record in ours if record.source_hash in specs[record.kernel].hashes}
        journal = journals.of(result.case)
        for trial in (trial for trial in result.trials if trial.kernel in unedited):
            journal.add(specs[trial.kernel], trial)


def prune() -> None:
    """Drops every case that is not sound, from the recordings and from the database."""
    database, is_stale = paths.PUBLISHED / paths.DATABASE_NAME, staleness()
    records = [record for record in store.read_all(database) if record.op not in OPERATIONS and not is_stale(record)]
    for path in sorted(RECORDINGS.glob("*/*.json.gz")):
        job = JobResult(matrix=(stored := JobResult.read(path)).matrix, cases=_sound(recorded(path)))
        records += job.records
        if not job.cases:
            path.unlink()
        elif job.cases != stored.cases:
            job.write(path)
    store.write_all(database, records)
