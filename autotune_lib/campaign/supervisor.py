"""Runs a job in a process of its own, and starts another when a kernel has hung or crashed that one."""

import ctypes
import multiprocessing
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from autotune_lib.campaign.jobs import JOURNAL_NAME, Job
from autotune_lib.campaign.run_job import run_job
from autotune_lib.gpu import driver
from autotune_lib.tuning.journal import Line, add_ending, listen
from autotune_lib.tuning.search import ContextLost

_PR_SET_PDEATHSIG = 1
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, signal.SIGTRAP)
_DONE, _AGAIN = "done", "again"


def supervise(job: Job, output: Path) -> None:
    """Runs the job in a worker process. A restarted worker resumes from the journal, and its errors are raised here."""
    context: Any = multiprocessing.get_context("spawn" if driver.is_started() else "fork")  # CUDA cannot be forked
    is_done = False
    while not is_done:
        messages, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(job, output, sender))
        worker.start()
        sender.close()
        try:
            is_done = _follow(worker, messages, output.with_name(JOURNAL_NAME), job.work.timeout_s)
        finally:
            worker.kill()
            worker.join()
            messages.close()


def _work(job: Job, output: Path, sender: Connection) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # an orphan would hold on to its card
    listen(sender.send)
    try:
        run_job(job, output)
    except ContextLost as error:
        print(f"{error}; going on in a new process", flush=True)
        sender.send(_AGAIN)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        usual = next(
            (kind for kind in (ValueError, OSError, driver.GpuError, MemoryError) if isinstance(error, kind)), None
        )
        sender.send(usual(str(error)) if usual else RuntimeError(traceback.format_exc()))
    else:
        sys.stdout.flush()  # the worker is killed as soon as it says that it is done
        sender.send(_DONE)


def _follow(worker: multiprocessing.Process, messages: Connection, journal: Path, timeout_s: float) -> bool:
    """Watches the worker's trials, and writes down one that hangs or crashes. Returns whether the job is finished."""
    trial: Line | None = None
    while messages.poll(timeout_s if trial else None):
        try:
            message = messages.recv()
        except EOFError:
            worker.join()
            status = worker.exitcode or 0
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            if not trial or (status < 0 and -status not in _CRASHES):  # stopped from outside, through no kernel's fault
                raise OSError(f"the job's process ended with {cause}") from None
            add_ending(journal, trial, f"ends its process with {cause}")
            return False
        if isinstance(message, Exception):
            raise message
        if message in (_DONE, _AGAIN):
            return message == _DONE
        trial = message
    assert trial
    worker.kill()
    add_ending(journal, trial | {"timeout_s": timeout_s}, f"hangs: no result within {timeout_s:g} s")
    return False
