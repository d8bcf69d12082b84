"""A training step on a whole graph."""

import math
import statistics
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.apps.meters import MB, held_bytes, tidy, wall_ms
from benchmarks.apps.models import MODES, WIDTH, Trainer, random_data
from benchmarks.left_out import Line

_WIDTHS = (WIDTH, 64, 32, 16, 8, 4)
_ROUNDS, _ROUND_MS, _COMPARED_STEP = 3, 60, 2


class Run(NamedTuple):
    time_ms: float
    first_ms: float  # making the graph, and the first step
    peak_mb: float
    loss: float


def _run(kind: str, mode: str, width: int, edge_index: Tensor, nodes: int) -> Run | None:
    """None if it runs out of memory. The peak leaves out the caller's `edge_index`."""
    tidy()
    held_bytes()
    before, place = sum(held_bytes()), edge_index.device.type
    trainer, data, losses = Trainer(kind, mode, width, place), random_data(nodes, width, place), []
    graph = cache(lambda: trainer.graph(edge_index, nodes))

    def step() -> None:
        losses.append(trainer.step(graph(), *data))

    try:
        first_ms = wall_ms(step)
        held_bytes()
        steps = math.ceil(_ROUND_MS / wall_ms(step))
        time_ms = statistics.median(wall_ms(step, steps) for _ in range(_ROUNDS))
    except torch.OutOfMemoryError:
        return None
    return Run(time_ms, first_ms, (sum(held_bytes()) - before) / MB, float(losses[_COMPARED_STEP]))


def measure(kind: str, edge_index: Tensor, nodes: int) -> Iterator[Line]:
    """Where PyG runs out of memory, a further line compares the widest model that it can train."""
    for width in _WIDTHS:
        peers = {mode: run for mode in MODES if (run := _run(kind, mode, width, edge_index, nodes))}
        if not peers and width != WIDTH:
            continue
        ours = _run(kind, "ours", width, edge_index, nodes)
        if not ours:
            raise MemoryError(f"a {kind} of width {width} does not fit")
        line: Line = {"app": kind, "width": width, "nnz": edge_index.shape[1], "time_ms": round(ours.time_ms, 3)}
        line |= {"first_ms": round(ours.first_ms, 1), "peak_mb": round(ours.peak_mb, 1)}
        if not peers:
            yield line | {"peer": "pyg, out of memory", "peer_ms": None}
            continue
        mode = min(peers, key=lambda mode: peers[mode].time_ms)
        if not math.isclose(ours.loss, peers[mode].loss, rel_tol=1e-3):
            raise ValueError(f"the {kind}'s loss is {ours.loss}, and in PyG {peers[mode].loss}")
        yield line | {
            "peer": f"pyg_{mode}",
            "peer_ms": round(peers[mode].time_ms, 3),
            "peer_peak_mb": round(min(run.peak_mb for run in peers.values()), 1),
            "all_peer_ms": {mode: round(run.time_ms, 3) for mode, run in peers.items()},
        }
        return
