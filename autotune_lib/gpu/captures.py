"""Keeps Python objects alive for as long as a captured CUDA graph, or any instance or replay of it, exists.

CUDA tells of a graph's end on a thread of its own, which must neither call CUDA nor wait for Python's lock. So it
only posts two semaphores: the graph's own, and one that wakes the thread which drops the objects.
"""

import ctypes
import threading
import time
from functools import cache
from typing import Any, NamedTuple

from cuda.bindings import driver

from autotune_lib.gpu.driver import GpuError, checked

_SEMAPHORE_BYTES = 64
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


class Capture(NamedTuple):
    number: int  # never used again in this process
    graph: int

    def keep(self, thing: object) -> None:
        _keeper().keep(self, thing)


def capture_of(stream: int) -> Capture | None:
    """The capture that `stream` records into. Its context must be current."""
    if not checked(driver.cuStreamIsCapturing(stream)):
        return None
    found = driver.cuStreamGetCaptureInfo(stream)
    if checked(found) != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
        raise GpuError("this stream's graph capture has failed earlier: end it")
    return Capture(int(found[2]), int(found[3]))


def _new_semaphore() -> ctypes.c_void_p:
    """Allocates with malloc, because a graph may post the semaphore after Python has shut down."""
    semaphore = ctypes.c_void_p(_libc.malloc(_SEMAPHORE_BYTES))
    _libc.sem_init(semaphore, 0, 0)
    return semaphore


class _Keeper:
    def __init__(self) -> None:
        self._driver, self._bell, self._lock = ctypes.CDLL("libcuda.so.1"), _new_semaphore(), threading.Lock()
        self._held: dict[int, tuple[ctypes.c_void_p, list[Any]]] = {}
        threading.Thread(target=self._drop_ended, name="autotune_lib graphs", daemon=True).start()

    def keep(self, capture: Capture, thing: object) -> None:
        with self._lock:
            if capture.number not in self._held:
                ended = _new_semaphore()
                self._held[capture.number] = ended, []
                # If the graph does not support user objects, its objects are kept for ever.
                if self._post_at_end(capture, ended):
                    self._post_at_end(capture, self._bell)
            self._held[capture.number][1].append(thing)

    def _post_at_end(self, capture: Capture, semaphore: ctypes.c_void_p) -> bool:
        made, graph = ctypes.c_void_p(), ctypes.c_void_p(capture.graph)
        if self._driver.cuUserObjectCreate(ctypes.byref(made), semaphore, _libc.sem_post, 1, _NO_DESTRUCTOR_SYNC):
            return False
        return not self._driver.cuGraphRetainUserObject(graph, made, 1, _MOVE_REFERENCE)

    def _drop_ended(self) -> None:
        owed = 0  # wake-ups minus ended graphs: `_bell` may be posted before or after a graph's own semaphore is seen
        while True:
            owed += not _libc.sem_wait(self._bell)
            while (owed := owed - self._drop_posted()) > 0:
                time.sleep(0.001)

    def _drop_posted(self) -> int:
        posted = [number for number, (ended, _) in self._held.copy().items() if not _libc.sem_trywait(ended)]
        for number in posted:
            _libc.free(self._held.pop(number)[0])
        return len(posted)


_keeper = cache(_Keeper)
