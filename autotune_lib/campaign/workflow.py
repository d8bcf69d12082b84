"""What the Snakefile needs to know about a campaign, and how `autotune campaign` starts it."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign, load_campaign
from autotune_lib.campaign.downloads import receipt_of
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import JOURNAL_NAME, DamagedResult, Job, JobResult, gpus_of, jobs_of
from autotune_lib.campaign.outcome import Outcome, list_jobs, outcome_of
from autotune_lib.campaign.slurm import RESOURCES
from autotune_lib.database import store
from autotune_lib.locks import try_lock
from autotune_lib.tuning.journal import read_journal


def campaign_from(config: Mapping[str, Any]) -> Campaign:
    """`config` holds campaign fields, and optionally `campaign`, the file whose fields they replace."""
    overrides = dict(config)
    path = overrides.pop("campaign", None)
    return load_campaign(Path(path) if path else None, overrides)


def _discard_damage(output: Path) -> None:
    """So that what a job has lost gets done again."""
    try:
        JobResult.read(output)
        return
    except DamagedResult:
        print(f"{output} is damaged, so its job is done again", file=sys.stderr)
        output.unlink()
    except FileNotFoundError:
        pass
    read_journal(output.with_name(JOURNAL_NAME))


MERGED = ".merged"  # stands for the database among Snakemake's files
CLAIMED = "AUTOTUNE_RESULTS_CLAIMED"  # set for a Snakemake whose parent holds the results folder's lock


class Workflow:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.campaign = campaign = campaign_from(config)
        self.jobs: dict[str, Job] = {str(job.output()): job for job in jobs_of(campaign)}
        self.cards = Counter(gpu.model for gpu in ([] if campaign.slurm else gpus_of(campaign)))
        self._lock: IO[str] | None = None
        if campaign.database.exists():
            store.check(campaign.database)  # one that cannot be read stops the run now, and stays as it is
        else:
            (campaign.results / MERGED).unlink(missing_ok=True)

    def receipts(self, output: str) -> list[str]:
        """Of the downloads that a job needs."""
        matrix = self.jobs[output].matrix
        return [str(receipt_of(matrix.file).relative_to(self.campaign.results))] if matrix.url and matrix.file else []

    @cached_property
    def downloads(self) -> dict[str, Input]:
        """By their receipts."""
        return {receipt: job.matrix for output, job in self.jobs.items() for receipt in self.receipts(output)}

    def claim_results(self) -> IO[str]:
        self._lock = try_lock(self.campaign.results / ".lock")
        if self._lock is None:
            raise ValueError(f"another campaign is running in {self.campaign.results}")
        list_jobs(self.campaign.results, self.jobs)
        for output in self.jobs:
            with suppress(OSError):  # which its job reports, so that the others still run
                _discard_damage(self.campaign.results / output)
        return self._lock

    def cores_per_job(self, cores: int) -> int:
        """Two jobs for each card: one measures while the other starts up and reads its matrix."""
        return max(1, cores // (2 * self.cards.total())) if self.cards else 1

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        """Those of the rule that tunes, as functions of its wildcards."""

        def amount(name: str) -> Callable[[Any], Any]:
            return lambda wildcards: self._resources(self.jobs[f"jobs/{wildcards.job}.json.gz"])[name]

        names = RESOURCES.values() if self.campaign.slurm else self.limits()
        return {name: amount(name) for name in names}

    def _resources(self, job: Job) -> Mapping[str, Any]:
        if self.campaign.slurm:
            return self.campaign.slurm.resources(job.gpu)
        return {name: int(model == job.gpu) for name, model in zip(self.limits(), self.cards, strict=True)}

    def limits(self) -> dict[str, int]:
        """The jobs of each GPU model that may have started, so that those of one leave cores for the others."""
        return {f"model_{number}": 2 * count for number, count in enumerate(self.cards.values())}

    def outcome(self) -> Outcome:
        return outcome_of(self.campaign.results, self.jobs)

    def is_partly_finished(self) -> bool:
        return len({(self.campaign.results / output).exists() for output in self.jobs}) == 2


class _Progress:
    """Names each job as it ends. Snakemake's own lines give only counts."""

    def __init__(self, workflow: Workflow) -> None:
        self._jobs, self._folder, self._started = workflow.jobs, workflow.campaign.results, set[str]()
        self._done = sum((self._folder / output).exists() for output in self._jobs)

    def follow(self, line: str) -> None:
        if line.startswith("Nothing to be done"):
            print(line, end="", flush=True)
        elif (output := line.strip().removeprefix("output: ")) in self._jobs:
            self._started.add(output)
        elif " steps (" in line:
            for output in sorted(each for each in self._started if (self._folder / each).exists()):
                self._started.remove(output)
                self._done, job = self._done + 1, self._jobs[output]
                print(
                    f"{self._done} of {len(self._jobs)} jobs done: {job.matrix.name}, {job.gpu or 'replayed'}",
                    flush=True,
                )


def run_snakemake(workflow: Workflow, config: Mapping[str, Any], log: Path, lock: IO[str]) -> bool:
    """Shows Snakemake's progress, and keeps the rest of what it says in `log`. Snakemake shares the folder's lock."""
    if not (find_spec("snakemake") and find_spec("kernel_tuner")):
        raise ValueError("a campaign needs Snakemake and Kernel Tuner: install autotune_lib[tune]")
    if workflow.campaign.slurm and not (find_spec("snakemake_executor_plugin_slurm") and shutil.which("sbatch")):
        raise ValueError("slurm: this needs sbatch on the PATH, and autotune_lib[slurm]")
    log.parent.mkdir(parents=True, exist_ok=True)
    settings = log.with_name(f".settings-{os.getpid()}.json")  # --config would read a folder called 010 as a number
    settings.write_text(json.dumps(config))
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(paths.SNAKEFILE), "--configfile", str(settings)]
    if workflow.campaign.slurm:
        command += ["--profile", str(paths.SLURM_PROFILE)]
        if subprocess.run("sacct -n -j 1", shell=True, capture_output=True, check=False).returncode:
            command += ["--slurm-status-command", "squeue"]  # with no accounting, no job would ever seem to end
    elif workflow.cards:
        command += ["--resources", *(f"{name}={count}" for name, count in workflow.limits().items())]
    progress = _Progress(workflow)
    try:
        with (
            subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=os.environ | {CLAIMED: "1"},
                pass_fds=[lock.fileno()],
            ) as process,
            log.open("w", buffering=1) as file,
        ):
            for line in process.stdout or ():
                file.write(line)
                progress.follow(line)
    finally:
        settings.unlink()
    return process.returncode == 0
