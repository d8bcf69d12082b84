"""Finds the GPUs of the model that a campaign names, and shares them among one user's jobs."""

import errno
import itertools
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from autotune_lib import paths
from autotune_lib.files import digest_of
from autotune_lib.gpu.driver import Gpu
from autotune_lib.locks import try_lock

_WORD = re.compile(r"rtx|\d+(?=ti\b|d\b)|[^\W_]+")  # so that RTX3090Ti has the words of RTX 3090 Ti
_OTHER_CARDS = {"ti", "super", "d", "laptop"}  # after a model's name, these words denote a different model


def is_model(wanted: str, model: str) -> bool:
    """Matches whole words: `H100` matches NVIDIA H100 80GB HBM3, but `A10` not A100, nor `RTX 3090` RTX 3090 Ti."""
    asked, words = set(_WORD.findall(wanted.lower())), _WORD.findall(model.lower())
    following = {after for word, after in itertools.pairwise(words) if word in asked}
    return asked <= set(words) and not (following & _OTHER_CARDS) - asked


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
    """Locks the GPU, or returns None if it is taken. If the cache is unwritable, an abstract socket is the lock."""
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
