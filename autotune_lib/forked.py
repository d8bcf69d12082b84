"""Runs code that may crash or hang in a copy of this process.

`multiprocessing` would refuse inside a daemon, such as a worker of torch's DataLoader.
"""

import faulthandler
import gc
import os
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


def in_a_child(function: Callable[[], str]) -> str | None:
    """What it returns, which must be one line, or None if it never does."""
    reader, writer = os.pipe()
    with open(reader, encoding="utf-8") as answers, open(writer, "w", encoding="utf-8") as answer:
        if not (child := os.fork()):
            try:
                gc.freeze()  # the parent's garbage may hold CUDA objects, which a child cannot free
                faulthandler.disable()
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                print(function(), file=answer, flush=True)
            finally:
                os._exit(0)
        try:
            answer.close()
            line = answers.readline()
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # a program may have its children reaped for it
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    return line[:-1] if line else None


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Ends the process if the block takes longer, even inside C code. It is for the child."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
