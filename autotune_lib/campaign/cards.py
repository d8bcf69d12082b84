"""Shares a machine's cards among one user's jobs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from autotune_lib import paths
from autotune_lib.gpu.driver import Gpu
from autotune_lib.locks import try_lock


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
