"""Times launches back to back, without the host's cost of making them."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autotune_lib.gpu.arrays import HOST
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.graph import CapturedGraph

Launch = Callable[[int], None]  # enqueues one call on the given stream


@dataclass(frozen=True)
class InPlace:
    """A launch whose operands are restored before each call. Restoring is excluded from its time and energy."""

    restore: Launch
    launch: Launch

    def __call__(self, stream: int) -> None:
        self.restore(stream)
        self.launch(stream)


def without(both: float, restoring: float) -> float:
    """Subtracts the cost of restoring operands, but keeps at least 1% of the measurement, since less is noise."""
    return max(both - restoring, both / 100)


class Timer(NamedTuple):
    time_us: Callable[[], float]  # measures one launch
    launches: int  # the number of launches that `time_us` averages
    alone_us: float


@dataclass(frozen=True)
class Effort:
    graph_us: float  # how long one replay should last
    max_launches: int
    rounds: int
    budget_us: float  # no further round begins once the timed replays have taken this long for each launch
    least_rounds: int = 1
    # How often a lone launch is timed to size the graph. If the host stalls in the only timing, the graph is too short
    # to hide its own start-up.
    sizings: int = 1


QUICK = Effort(graph_us=200, max_launches=32, rounds=2, budget_us=300)
CAREFUL = Effort(graph_us=1500, max_launches=200, rounds=5, budget_us=12_000, least_rounds=3, sizings=2)
SUSTAINED = Effort(graph_us=5000, max_launches=2000, rounds=1, budget_us=0)
_QUEUED_LAUNCHES = 16
_LONG_US = 1000  # a launch this long is timed only once


def _sized(device: Device, launch: Launch, stream: int, effort: Effort) -> tuple[CapturedGraph, int, float]:
    """A graph with as many launches as fit the effort's time, their number, and the time of one on its own."""
    once = device.graph_of(launch, 1, stream)
    alone_us = min(once.time_us() for _ in range(effort.sizings))
    count = max(1, min(effort.max_launches, int(effort.graph_us / alone_us)))
    return device.graph_of(launch, count, stream) if count > 1 else once, count, alone_us


def fill_graph(device: Device, launch: Launch, stream: int, effort: Effort) -> CapturedGraph:
    return _sized(device, launch, stream, effort)[0]


def timer(device: Device, launch: Launch, stream: int, effort: Effort) -> Timer:
    graph, count, alone_us = _sized(device, launch, stream, effort)
    if not isinstance(launch, InPlace) or device.gpu.index == HOST:  # the host reads its clock around each launch
        return Timer(graph.time_us, count, alone_us)
    restoring = device.graph_of(launch.restore, count, stream)
    return Timer(lambda: without(graph.time_us(), restoring.time_us()), count, without(alone_us, restoring.time_us()))


def time_us(device: Device, launches: Sequence[Launch], stream: int, effort: Effort) -> list[float]:
    """The median time of each launch. All are timed in every round, so that drifting clocks affect all alike."""
    timers = [timer(device, launch, stream, effort) for launch in launches]
    samples = [[each.alone_us] if each.launches == 1 == len(timers) else [] for each in timers]
    while timers and len(samples[0]) < effort.rounds:
        spent_us = sum(each.launches * sum(times) for each, times in zip(timers, samples, strict=True))
        if len(samples[0]) >= effort.least_rounds and spent_us >= effort.budget_us * len(timers):
            break
        for each, times in zip(timers, samples, strict=True):
            times.append(each.time_us())
    return [statistics.median(times) for times in samples]


def queued_time_us(device: Device, launch: Callable[..., None], operands: Sequence[float]) -> float:
    """Times a launch quickly on `device.stream`, for use inside an application.

    It uses no graph, since no thread may synchronise the device during a capture. The launches queue up behind a
    spinning kernel instead, which hides the host's cost.
    """
    watch, stream = device.stopwatch(), device.stream

    def run(count: int) -> float:
        """Enqueues `count` timed launches, and returns the host's microseconds per launch."""
        watch.start(stream)
        started = time.perf_counter()
        for _ in range(count):
            launch(stream, *operands)
        watch.stop(stream)
        return (time.perf_counter() - started) / count * 1e6

    launch(stream, *operands)
    host_us = run(1)
    times = [watch.elapsed_us()]
    if times[0] >= max(_LONG_US, 10 * host_us):
        return times[0]
    count = max(1, min(_QUEUED_LAUNCHES, int(QUICK.graph_us / times[0])))
    hold_us, rounds = (count + 3) * host_us, 0
    while rounds < QUICK.rounds and len(times) <= 2 * QUICK.rounds:
        device.hold(hold_us)
        launch(stream, *operands)
        run(count)
        if count > 1 and watch.has_started():  # the GPU may have waited for the host
            hold_us *= 2
        else:
            rounds += 1
        times.append(watch.elapsed_us() / count)
    return min(times)
