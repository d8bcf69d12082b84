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
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PATIENCE_S = 60


def signal_when_orphaned(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def _guard(campaign: int, log: Path, command: Sequence[str]) -> int:
    """Snakemake joins the campaign's process group, so that Ctrl-Z suspends both. This process must have its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited := {signal.SIGTERM, signal.SIGCHLD})
    signal_when_orphaned(signal.SIGTERM)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so a job whose parent has died becomes our child
    if os.getppid() != campaign:
        return 1
    snakemake = os.posix_spawn(command[0], command, os.environ, setpgroup=os.getpgid(campaign), setsigmask=())
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    status = None
    while status is None and signal.sigwait(awaited) == signal.SIGCHLD:
        ended, code = os.waitpid(snakemake, os.WNOHANG)
        status = code if ended else None
    _end_descendants()
    if status != 0:
        _cancel_cluster_jobs(log.read_text(errors="replace"))
    return int(status != 0)


def _end_descendants() -> None:
    import psutil  # which comes with Snakemake

    while children := psutil.Process().children():
        for child in children:
            os.kill(child.pid, signal.SIGKILL)
        for child in children:
            os.waitpid(child.pid, 0)


def _cancel_cluster_jobs(log: str) -> None:
    """All jobs of a run have one name, which also finds any whose number had not reached the log."""
    if not (run := re.search(r"^SLURM run ID: (\S+)$", log, re.MULTILINE)):
        return
    known = re.findall(r"has been submitted with SLURM jobid (\d+)", log)
    for numbers in [known, []] if known else [[]]:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--quiet", f"--name={run[1]}", *numbers], timeout=_PATIENCE_S, check=False)


if __name__ == "__main__":
    sys.exit(_guard(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
