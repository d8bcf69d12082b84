"""What the Snakefile needs to know about a campaign, and how `autotune campaign` starts it."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign, load_campaign
from autotune_lib.campaign.downloads import receipt_of
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import Job, JobResult, gpus_of, jobs_of
from autotune_lib.campaign.locks import try_lock
from autotune_lib.database import store


def campaign_from(config: Mapping[str, Any]) -> Campaign:
    """`config` holds campaign fields, and optionally `campaign`, the file whose fields they replace."""
    overrides = dict(config)
    path = overrides.pop("campaign", None)
    return load_campaign(Path(path) if path else None, overrides)


class Workflow:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.campaign = campaign_from(config)
        self.jobs: dict[str, Job] = {str(job.output()): job for job in jobs_of(self.campaign)}
        self.cards = len(gpus_of(self.campaign))
        self._lock: IO[str] | None = None
        if self.campaign.database.exists():
            store.read_all(self.campaign.database)  # one that cannot be read stops the run now, and stays as it is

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
        return self._lock

    def cores_per_job(self, cores: int) -> int:
        """Two jobs for each card: one measures while the other starts up and reads its matrix."""
        return max(1, cores // (2 * self.cards)) if self.cards else 1

    def finished(self) -> list[JobResult]:
        outputs = (self.campaign.results / output for output in self.jobs)
        return [JobResult.read(output) for output in outputs if output.exists()]

    def unfinished_logs(self) -> list[Path]:
        outputs = (self.campaign.results / output for output in self.jobs)
        logs = (Path(str(output).removesuffix(".json.gz") + ".log") for output in outputs if not output.exists())
        return [log for log in logs if log.exists()]


def run_snakemake(config: Mapping[str, Any], log: Path) -> bool:
    """Shows Snakemake's progress, and keeps the rest of what it says in `log`."""
    if not (find_spec("snakemake") and find_spec("kernel_tuner")):
        raise ValueError("a campaign needs Snakemake and Kernel Tuner: install autotune_lib[tune]")
    log.parent.mkdir(parents=True, exist_ok=True)
    settings = log.with_name(f".settings-{os.getpid()}.json")  # --config would read a folder called 010 as a number
    settings.write_text(json.dumps(config))
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(paths.SNAKEFILE), "--configfile", str(settings)]
    try:
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
            log.open("w", buffering=1) as file,
        ):
            for line in process.stdout or ():
                file.write(line)
                if " steps (" in line or line.startswith("Nothing to be done"):
                    print(line, end="", flush=True)
    finally:
        settings.unlink()
    return process.returncode == 0
