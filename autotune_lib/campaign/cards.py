"""Shares a machine's cards among one user's jobs."""

import errno
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from autotune_lib import paths
from autotune_lib.files import digest_of
from autotune_lib.gpu.driver import Gpu
from autotune_lib.locks import try_lock


@contextmanager
def free_gpu(gpus: Sequence[Gpu]) -> Iterator[Gpu]:
    """Waits for one of `gpus` on which none of this user's jobs or benchmarks is measuring."""
    while True:
        for gpu in gpus:
            if lock := _try_card(gpu):
                with lock:
                    yield gpu
                return
        time.sleep(0.05)


def _try_card(gpu: Gpu) -> AbstractContextManager[object] | None:
    """If the cache cannot be written, the lock is the name of an abstract socket, which needs no disk."""
    path = paths.cache_folder() / "locks" / gpu.uuid
    try:
        return try_lock(path)
    except OSError:
        lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0autotune_lib-{os.getuid()}-{digest_of(os.fsencode(path))}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return lock
