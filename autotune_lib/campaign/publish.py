"""Adds a measured campaign and its benchmark to results/published, in place of the same cases there."""

from autotune_lib import paths
from autotune_lib.campaign.bench import case_key
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import RECORDINGS, JobResult, slug
from autotune_lib.database import store
from autotune_lib.files import resume_lines, write_lines


def publish(campaign: Campaign, results: list[JobResult]) -> None:
    records = [record for job in results for result in job.cases for record in result.records]
    if missing := {each.name for each in inputs_of(campaign)} - {r.matrix for r in records if r.origin == "measured"}:
        raise ValueError(f"nothing is published, because these were not measured: {', '.join(sorted(missing))}")
    store.merge_into(paths.PUBLISHED / paths.DATABASE_NAME, records)
    for job in results:
        path = RECORDINGS / f"{slug(job.matrix)}.json.gz"
        earlier = JobResult.read(path).cases if path.exists() else []
        cases = {result.case: result for result in (*earlier, *job.cases)}
        JobResult(matrix=job.matrix, cases=list(cases.values())).write(path)
    lines = [line for folder in (paths.PUBLISHED, campaign.results) for line in resume_lines(folder / "bench.jsonl")]
    write_lines(paths.PUBLISHED / "bench.jsonl", {case_key(line): line for line in lines}.values())
