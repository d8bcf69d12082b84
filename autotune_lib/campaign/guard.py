"""Runs Snakemake, and ends it with all its jobs when the campaign ends, even by SIGKILL.

    python guard.py PID_OF_THE_CAMPAIGN SNAKEMAKE_LOG COMMAND...

Snakemake itself answers SIGTERM by waiting for its jobs, and leaves them running when it is killed. Its jobs lose only
the trial that they are in, as all else is on disk. This file imports nothing of ours, so that it starts at once.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_TIMEOUT_S, _POLL_S = 60, 0.05


def _guard(campaign: int, log: Path, command: Sequence[str]) -> int:
    """Snakemake joins the campaign's process group, so that Ctrl-Z suspends both. This process must have its own."""
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so a job whose parent has died becomes our child
    snakemake = subprocess.Popen(command, close_fds=False, process_group=os.getpgid(campaign))
    while snakemake.poll() is None and os.getppid() == campaign and not stops:
        time.sleep(_POLL_S)
    _end_descendants()
    if snakemake.returncode != 0:
        _cancel_cluster_jobs(log.read_text(errors="replace"))
    return int(snakemake.returncode != 0)


def _end_descendants() -> None:
    import psutil

    while children := psutil.Process().children():
        for child in children:
            os.kill(child.pid, signal.SIGKILL)
        for child in children:
            os.waitpid(child.pid, 0)


def _cancel_cluster_jobs(log: str) -> None:
    """Cancels the run's SLURM jobs. They share one name, which also finds those whose id had not reached the log."""
    if not (run := re.search(r"^SLURM run ID: (\S+)$", log, re.MULTILINE)):
        return
    known = re.findall(r"has been submitted with SLURM jobid (\d+)", log)
    for numbers in [known, []] if known else [[]]:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--quiet", f"--name={run[1]}", *numbers], timeout=_TIMEOUT_S, check=False)


if __name__ == "__main__":
    sys.exit(_guard(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
