"""Adds a measured campaign to results/published, in place of the same cases there."""

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import JOURNAL_NAME, JobResult, recording_path
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.database import store
from autotune_lib.specs.registry import catalogue
from autotune_lib.tuning.journal import Journals


def publish(campaign: Campaign, results: list[JobResult]) -> None:
    records = [record for job in results for record in job.records]
    if missing := {each.name for each in inputs_of(campaign)} - {r.matrix for r in records if r.origin == "measured"}:
        raise ValueError(f"nothing is published, because these were not measured: {', '.join(sorted(missing))}")
    store.merge_into(paths.PUBLISHED / paths.DATABASE_NAME, records)
    for job in (job for job in results if job.records):
        path = recording_path(job.records[0].gpu, job.matrix)
        earlier = JobResult.read(path).cases if path.exists() else []
        cases = {result.case: result for result in (*earlier, *job.cases)}
        JobResult(matrix=job.matrix, cases=list(cases.values())).write(path)


def take_over(workflow: Workflow) -> int:
    """Starts each job that has no journal from the published trials of unedited kernels. Returns how many those are."""
    count, specs = 0, catalogue()
    for job in workflow.jobs.values():
        recording, path = recording_path(job.gpu or "", job.matrix.name), workflow.campaign.results / job.folder
        if not recording.exists() or (path / JOURNAL_NAME).exists():
            continue
        for result in JobResult.read(recording).cases:
            ours = (record for record in result.records if record.kernel in specs)
            unedited = {record.kernel for record in ours if record.source_hash in specs[record.kernel].hashes}
            journal = Journals(path / JOURNAL_NAME, result.fingerprint, job.work).of(result.case)
            for trial in (trial for trial in result.trials if trial.kernel in unedited):
                journal.add(specs[trial.kernel], trial)
            count += journal.added
    return count
