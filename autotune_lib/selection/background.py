"""Work that stays off the calling thread."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_pool = ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))), "autotune_lib")


def later(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """The result is cancelled if the main thread has ended, as Python then starts no more work."""
    try:
        return _pool.submit(function, *arguments)
    except RuntimeError:
        refused = Future[T]()
        refused.cancel()
        return refused
