"""Work that stays off the calling thread. No task may wait for another, since the pool may have only one thread."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def _new_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))), "autotune_lib")


_pool, _unfinished = _new_pool(), set[Future[Any]]()
_starting, _running = threading.Lock(), dict[int, threading.Event]()  # for each thread, the end of its task


def _run(function: Callable[..., T], *arguments: Any) -> T:
    with _starting:
        ended = _running[threading.get_ident()] = threading.Event()
    try:
        return function(*arguments)
    finally:
        del _running[threading.get_ident()]
        ended.set()


def later(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Runs `function` in the background. The future is cancelled if the main thread has ended."""
    try:
        future = _pool.submit(_run, function, *arguments)
    except RuntimeError:
        (future := Future[T]()).cancel()
    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)
    return future


def later_or_now(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Like `later`, but runs `function` on this thread if the pool has shut down because the main thread ended."""
    if not (future := later(function, *arguments)).cancelled():
        return future
    (future := Future[T]()).set_result(function(*arguments))
    return future


def is_idle() -> bool:
    return all(future.done() for future in _unfinished.copy())


def _before_fork() -> None:
    """Lets the running tasks end, and starts no other. The child could never take a lock that one of them held."""
    _starting.acquire()
    for thread, ended in _running.copy().items():
        if thread != threading.get_ident():
            ended.wait()


def _after_fork() -> None:
    """Replaces the pool and cancels its tasks. A forked child has none of the pool's threads, so it would hang."""
    global _pool
    _pool = _new_pool()
    _starting.release()
    for future in _unfinished.copy():
        if not (future.cancel() or future.done()):
            future.set_exception(CancelledError())


os.register_at_fork(before=_before_fork, after_in_parent=_starting.release, after_in_child=_after_fork)
