"""The board's power over any stretch of time, for work that another process does."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from autotune_lib.gpu.energy import EnergySensor

_POLL_S = 0.002


@contextmanager
def power_log(uuid: str) -> Iterator[Callable[[float, float], float | None]]:
    """Yields a function of two values of time.perf_counter. It gives the watts, or None if they are too close."""
    sensor, moves, stop = EnergySensor(uuid), list[tuple[float, int]](), threading.Event()

    def poll() -> None:
        while not stop.wait(_POLL_S):
            if (reading := sensor.millijoules()) != (moves[-1][1] if moves else None):
                moves.append((time.perf_counter(), reading))

    def watts(start: float, end: float) -> float | None:
        inside = [move for move in moves if start < move[0] < end][1:]  # the first still holds time from before
        return (inside[-1][1] - inside[0][1]) / 1e3 / (inside[-1][0] - inside[0][0]) if len(inside) > 2 else None

    (thread := threading.Thread(target=poll)).start()
    try:
        yield watts
    finally:
        stop.set()
        thread.join()
