"""Work that stays off the calling thread. No task may wait for another, since the pool may have only one thread."""

import os
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def _new_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))), "autotune_lib")


_pool, _unfinished = _new_pool(), set[Future[Any]]()


def later(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Runs it in the background. The future is cancelled if the main thread has ended."""
    try:
        future = _pool.submit(function, *arguments)
    except RuntimeError:
        (future := Future[T]()).cancel()
    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)
    return future


def later_or_now(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Runs it on this thread if no other will, for a program whose threads outlast its main one."""
    if not (future := later(function, *arguments)).cancelled():
        return future
    (future := Future[T]()).set_result(function(*arguments))
    return future


def is_idle() -> bool:
    return all(future.done() for future in _unfinished.copy())


def _after_fork() -> None:
    """The child has none of the pool's threads, so it would wait for their tasks for ever."""
    global _pool
    _pool = _new_pool()
    for future in _unfinished.copy():
        if not (future.cancel() or future.done()):
            future.set_exception(CancelledError())


os.register_at_fork(after_in_child=_after_fork)
