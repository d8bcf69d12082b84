"""`autotune init` and `autotune tune`."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from autotune_lib import paths
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.campaign.outcome import merge_results
from autotune_lib.campaign.summary import label, summarise
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.database.front import ranked


def write_starter(folder: Path) -> list[str]:
    """Returns the names of the files. If any of them exists, none is written."""
    files = sorted(path for path in paths.STARTER.iterdir() if path.is_file())
    if taken := [path.name for path in files if os.path.lexists(folder / path.name)]:
        raise ValueError(f"{folder} already has {', '.join(taken)}: nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        shutil.copyfile(path, folder / path.name)
    return [path.name for path in files]


def parsed_sizes(texts: Sequence[str]) -> dict[str, str]:
    pairs = [part.partition("=") for text in texts for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("--size takes a name and a number, such as --size rows=1024")
    return {name.strip(): size for name, _, size in pairs}


def _details(results: Sequence[JobResult]) -> Iterator[str]:
    """Our best parameters for each case, and why configurations failed."""
    for job in results:
        for case in job.cases:
            ours = (record for record in case.records if not record.candidate.is_vendors)
            best = ranked(ours, job.objective, job.max_slowdown)[0]
            yield f"{label(case.case)}: {best.candidate.listed()}, in {best.time_us:.1f} us"
            yield from (f"  {count} failed: {cause}" for cause, count in case.failure_counts().most_common(3))


def tune_here(config: Mapping[str, Any]) -> Workflow:
    """Runs a campaign's jobs one after another, with no Snakemake."""
    workflow = Workflow(config)
    if not find_spec("kernel_tuner"):
        raise ValueError("tuning needs Kernel Tuner: install autotune_lib[tune]")
    from autotune_lib.campaign.supervisor import supervise

    with workflow.claim_results():
        for output, job in workflow.jobs.items():
            supervise(job, workflow.campaign.results / output)
        results, problems = workflow.outcome()
        if any(job.records for job in results):
            merge_results(workflow.campaign.results, results)
            print(summarise(results), *_details(results), sep="\n")
    if problems:
        raise ValueError("\n".join(problems))
    return workflow
