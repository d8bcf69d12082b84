"""The one timing routine of the tuner and the benchmark."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.graph import Graph

Launch = Callable[[int], None]  # enqueues one call on the given stream


@dataclass(frozen=True)
class Effort:
    graph_us: float  # how long one replay should last
    max_launches: int
    rounds: int


QUICK = Effort(graph_us=200, max_launches=32, rounds=2)
CAREFUL = Effort(graph_us=1500, max_launches=200, rounds=5)
SUSTAINED = Effort(graph_us=5000, max_launches=2000, rounds=1)


def fill_graph(device: Device, launch: Launch, stream: int, effort: Effort) -> Graph:
    """A graph with as many launches as fit the effort's time."""
    once = device.record(launch, 1, stream)
    count = min(effort.max_launches, int(effort.graph_us / once.time_us()))
    return device.record(launch, count, stream) if count > 1 else once


def time_us(device: Device, launches: Sequence[Launch], stream: int, effort: Effort) -> list[float]:
    """The median time of each launch. They take turns, so drift in clocks falls on all alike."""
    graphs = [fill_graph(device, launch, stream, effort) for launch in launches]
    rounds = [[graph.time_us() for graph in graphs] for _ in range(effort.rounds)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
