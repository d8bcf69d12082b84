"""What the Snakefile and `autotune campaign` need to know about a campaign."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign, load_campaign
from autotune_lib.campaign.downloads import receipt_of
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import JOURNAL_NAME, DamagedResult, Job, JobResult, gpus_of, jobs_of
from autotune_lib.campaign.outcome import MERGED, Outcome, list_jobs, log_of, outcome_of, overview_of, put_back
from autotune_lib.campaign.slurm import check_path
from autotune_lib.database import store
from autotune_lib.files import write_lines
from autotune_lib.locks import Lease, try_lock
from autotune_lib.tuning.journal import read_journal


def campaign_from(config: Mapping[str, Any]) -> Campaign:
    """`config` holds campaign fields, and optionally `campaign`, the file whose fields they replace."""
    overrides = dict(config)
    path = overrides.pop("campaign", None)
    return load_campaign(Path(path) if path else None, overrides)


def _is_finished(job: Job, output: Path) -> bool:
    try:
        return job.is_answered_by(JobResult.read(output))
    except DamagedResult:
        print(f"{output} is damaged, so its job is done again", file=sys.stderr)
    except FileNotFoundError:
        pass
    except OSError:  # the job or the merge reports this error, so that the other jobs still run
        return output.exists()
    return False


CLAIMED = "AUTOTUNE_RESULTS_CLAIMED"  # set for a Snakemake whose parent holds the results folder's lock
_PLAN = ".plan.jsonl"


def _planned_jobs(folder: Path) -> dict[str, Job]:
    lines = map(json.loads, (folder / _PLAN).read_bytes().splitlines())
    return {line["output"]: Job.model_validate(line["job"]) for line in lines}


class Workflow:
    def __init__(self, config: Mapping[str, Any], is_claimed: bool = False) -> None:
        """With `is_claimed`, the jobs are read from the plan that the parent process wrote to the results folder.

        A cluster's job then searches no folder again, and is not affected by files that changed while it waited.
        """
        self.campaign = campaign = campaign_from(config)
        self.jobs: dict[str, Job] = (
            _planned_jobs(campaign.results) if is_claimed else {str(job.output()): job for job in jobs_of(campaign)}
        )
        self.cards = Counter(gpu.model for gpu in ([] if campaign.slurm else gpus_of(campaign)))
        self.lock: IO[str] | None = None  # the results folder's lock, once the folder is claimed
        for path in (campaign.results, paths.SNAKEFILE) if campaign.slurm else ():
            check_path(path)
        if campaign.database.exists():
            store.check(campaign.database)  # one that cannot be read stops the run now, and stays as it is
        else:
            (campaign.results / MERGED).unlink(missing_ok=True)

    def receipts(self, output: str) -> list[str]:
        """The receipt files of the downloads that a job needs."""
        matrix = self.jobs[output].matrix
        return [str(receipt_of(matrix.file).relative_to(self.campaign.results))] if matrix.url and matrix.file else []

    @cached_property
    def downloads(self) -> dict[str, Input]:
        """The matrices to download, by their receipt files."""
        return {receipt: job.matrix for output, job in self.jobs.items() for receipt in self.receipts(output)}

    def left(self) -> dict[str, Job]:
        """The jobs that have yet to run."""
        return {name: job for name, job in self.jobs.items() if not _is_finished(job, self.campaign.results / name)}

    def claim_results(self) -> ExitStack:
        """Locks the results folder until the returned stack is closed, and removes results that are no longer valid.

        The lease excludes other hosts. The file lock also holds while this campaign is suspended or its jobs are
        ending.
        """
        folder = self.campaign.results
        with ExitStack() as claim:
            if lock := try_lock(folder / ".lock"):
                self.lock = claim.enter_context(lock)
            if not (lock and (lease := Lease(folder / ".lease")).acquire(waits=False)):
                raise ValueError(f"another campaign is running in {folder}")
            claim.callback(lease.release)
            claim.callback(self._keep_unless_replaced, overview_of(folder))
            list_jobs(folder, self.jobs)
            plan = ({"output": output, "job": job.model_dump(mode="json")} for output, job in self.jobs.items())
            write_lines(folder / _PLAN, plan)
            for output in self.left():
                with suppress(OSError):  # the job reports this error, so that the other jobs still run
                    (folder / output).unlink(missing_ok=True)
                    log_of(folder / output).unlink(missing_ok=True)  # an old log's error would be taken for this run's
                    read_journal((folder / output).with_name(JOURNAL_NAME))
            return claim.pop_all()

    def _keep_unless_replaced(self, earlier: Mapping[str, bytes]) -> None:
        """After a run that has tuned no case, the folder goes on showing the one before."""
        folder = self.campaign.results
        with suppress(OSError, DamagedResult):  # the run itself reports these
            results = map(JobResult.read, filter(Path.exists, map(folder.joinpath, self.jobs)))
            if earlier and not any(each.cases for each in results):
                put_back(folder, earlier)

    def cores_per_job(self, cores: int) -> int:
        """Two jobs for each card: one measures while the other starts up and reads its matrix."""
        return max(1, cores // (2 * self.cards.total())) if self.cards else 1

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        """The resources of the rule that tunes, as functions of its wildcards."""

        def amount(name: str) -> Callable[[Any], Any]:
            return lambda wildcards: self._resources(self.jobs[f"jobs/{wildcards.job}.json.gz"]).get(name)

        one_of_each_model = {job.gpu: job for job in self.jobs.values()}.values()
        return {name: amount(name) for job in one_of_each_model for name in self._resources(job)}

    def _resources(self, job: Job) -> Mapping[str, Any]:
        if self.campaign.slurm:
            return self.campaign.slurm.resources(job.gpu)
        return {name: int(model == job.gpu) for name, model in zip(self.limits(), self.cards, strict=True)}

    def limits(self) -> dict[str, int]:
        """How many jobs of each GPU model may run at once, so that one model's jobs leave cores for the others."""
        return {f"model_{number}": 2 * count for number, count in enumerate(self.cards.values())}

    def outcome(self) -> Outcome:
        return outcome_of(self.campaign.results, self.jobs)

    def is_partly_finished(self) -> bool:
        return len({(self.campaign.results / output).exists() for output in self.jobs}) == 2
