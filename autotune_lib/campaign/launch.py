"""How `autotune campaign` runs Snakemake, and what it shows of that."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from autotune_lib import paths
from autotune_lib.campaign import guard
from autotune_lib.campaign.outcome import add_cause
from autotune_lib.campaign.workflow import CLAIMED, Workflow

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Snakemake's account of a failed job. Its SLURM plugin puts the command line or some advice after the cause.
_FAILURE = re.compile(
    r"^Error in rule tune:\n +message: (?P<cause>.*?)\s*(?:sbatch call:|For further error details|^ +jobid: )"
    r".*?^ +output: (?P<output>\S+)\n +log: [^\s,]+(?:, (?P<slurm_log>[^\n]*\.log))?",
    re.MULTILINE | re.DOTALL,
)


class Stopped(BaseException):
    """A signal has asked the campaign to end."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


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


def _command(workflow: Workflow, settings: Path) -> list[str]:
    if not (find_spec("snakemake") and find_spec("kernel_tuner")):
        raise ValueError("a campaign needs Snakemake and Kernel Tuner: install autotune_lib[tune]")
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(paths.SNAKEFILE), "--configfile", str(settings)]
    if workflow.campaign.slurm:
        if not (find_spec("snakemake_executor_plugin_slurm") and shutil.which("sbatch")):
            raise ValueError("slurm: this needs sbatch on the PATH, and autotune_lib[slurm]")
        command += ["--profile", str(paths.SLURM_PROFILE)]
        if subprocess.run("sacct -n -j 1", shell=True, capture_output=True, check=False).returncode:
            command += ["--slurm-status-command", "squeue"]  # with no accounting, no job would ever seem to end
    elif workflow.cards:
        command += ["--resources", *(f"{name}={count}" for name, count in workflow.limits().items())]
    return command


@contextmanager
def _stopping(process: subprocess.Popen[str]) -> Iterator[None]:
    """Terminates `process` on a stop signal, and raises `Stopped` after the block.

    A signal that is ignored, as under nohup, stays ignored.
    """
    received = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        process.terminate()

    heeded = (number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN)
    handlers = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    except BaseException:
        process.terminate()
        if not received:  # after a hangup, printing fails
            raise
    finally:
        process.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        raise Stopped(received[0])


def run_snakemake(workflow: Workflow, config: Mapping[str, Any], log: Path) -> bool:
    """Shows Snakemake's progress, and keeps the rest of what it says in `log`. No job outlasts this call.

    The results folder must have been claimed. Snakemake shares its lock.
    """
    assert workflow.lock
    settings = log.with_name(".settings.json")  # --config would read a folder called 010 as a number
    command = [sys.executable, "-P", guard.__file__, str(os.getpid()), str(log), *_command(workflow, settings)]
    settings.write_text(json.dumps(config))
    progress = _Progress(workflow)
    try:
        with (
            log.open("w", buffering=1, encoding="utf-8") as file,
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="backslashreplace",
                env=os.environ | {CLAIMED: "1"},
                pass_fds=[workflow.lock.fileno()],
                process_group=0,
            ) as process,
            _stopping(process),
        ):
            for line in process.stdout or ():
                file.write(line)
                progress.follow(line)
    finally:
        with suppress(OSError):
            settings.unlink()
    if workflow.campaign.slurm:
        _explain_failures(workflow.campaign.results, log)
    return process.returncode == 0


def _explain_failures(folder: Path, log: Path) -> None:
    """Copies the cause from Snakemake's log to the log of each job that the cluster refused or killed."""
    for failure in _FAILURE.finditer(log.read_text("utf-8")):
        where = f" SLURM's log is {failure['slurm_log']}" if failure["slurm_log"] else ""
        add_cause(folder / failure["output"], " ".join(failure["cause"].split()) + where)
