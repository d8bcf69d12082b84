"""Locks that the operating system drops when their process dies, so that none is ever stale."""

import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from autotune_lib import paths
from autotune_lib.gpu.driver import Gpu


def try_lock(path: Path) -> IO[str] | None:
    """The lock lasts until the returned file is closed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@contextmanager
def free_gpu(gpus: Sequence[Gpu]) -> Iterator[Gpu]:
    """Waits for one of `gpus` on which none of this user's jobs or benchmarks is measuring."""
    while True:
        for gpu in gpus:
            if lock := try_lock(paths.cache_folder() / "locks" / gpu.uuid):
                with lock:
                    yield gpu
                return
        time.sleep(0.05)
