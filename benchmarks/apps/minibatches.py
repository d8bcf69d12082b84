"""Training on sampled neighbourhoods, each a new graph. Sampling is not timed."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.apps.meters import MB, held_bytes, tidy, wall_ms
from benchmarks.apps.models import MODES, WIDTH, Trainer, random_data
from benchmarks.left_out import Line

SEEDS, FAN_OUTS = 1024, (15, 10)
_PARTS, _WARM_UP_SHARE = 10, 0.04


class Batch(NamedTuple):
    nodes: Tensor  # the seeds come first
    edge_index: Tensor


def sampled(edge_index: Tensor, nodes: int, count: int) -> Iterator[Batch]:
    """`edge_index` is sorted by target. Neighbours are drawn with replacement, and repeats dropped."""
    torch.manual_seed(2)
    place = edge_index.device
    starts = torch.searchsorted(edge_index[1].contiguous(), torch.arange(nodes + 1, device=place))
    lengths, local = starts.diff(), torch.empty(nodes, dtype=torch.int64, device=place)
    for _ in range(count):
        reached = frontier = torch.randperm(nodes, device=place)[:SEEDS]
        local.fill_(-1)[frontier] = torch.arange(len(frontier), device=place)
        edges = []
        for fan_out in FAN_OUTS:
            targets = frontier[lengths[frontier] > 0, None]
            draws = torch.randint(2**62, (len(targets), fan_out), device=place) % lengths[targets]
            edges.append(edge_index[:, (starts[targets] + draws).unique()])
            frontier = edges[-1][0, local[edges[-1][0]] < 0].unique()
            local[frontier] = torch.arange(len(reached), len(reached) + len(frontier), device=place)
            reached = torch.cat([reached, frontier])
        yield Batch(reached, local[torch.cat(edges, 1)])


def measure(kind: str, edge_index: Tensor, nodes: int, count: int = 500) -> Iterator[Line]:
    """The sides take turns on parts of the batches. PyG keeps the mode that was faster on others, which come first."""
    tidy()
    place, warm_up = edge_index.device.type, math.ceil(count * _WARM_UP_SHARE)
    batches, (x, labels) = list(sampled(edge_index, nodes, count + 2 * warm_up)), random_data(nodes, WIDTH, place)
    trainers, losses = {mode: Trainer(kind, mode, WIDTH, place) for mode in ("ours", *MODES)}, {}

    def train(mode: str, part: list[Batch]) -> None:
        for batch in part:
            graph = trainers[mode].graph(batch.edge_index, len(batch.nodes))
            losses[mode] = trainers[mode].step(graph, x[batch.nodes], labels[batch.nodes[:SEEDS]])

    first_ms, second_ms = (
        {mode: wall_ms(partial(train, mode, batches[start : start + warm_up])) for mode in trainers}
        for start in (count, count + warm_up)
    )
    peer = min(MODES, key=second_ms.__getitem__)
    if not math.isclose(losses["ours"], losses[peer], rel_tol=0.02):
        raise ValueError(f"the {kind}'s loss is {losses['ours']}, and in PyG {losses[peer]}")
    totals, held_mb = {peer: 0.0, "ours": 0.0}, []
    for part in range(_PARTS):
        for mode in totals:
            held_bytes()
            totals[mode] += wall_ms(partial(train, mode, batches[part:count:_PARTS]))
        held_mb.append(round(sum(held_bytes()) / MB, 1))
    yield {
        **{"app": f"minibatch_{kind}", "width": WIDTH, "batches": count},
        "nnz": sum(batch.edge_index.shape[1] for batch in batches) // len(batches),
        **{"time_ms": round(totals["ours"], 1), "peer": f"pyg_{peer}", "peer_ms": round(totals[peer], 1)},
        **{"warm_up_ms": round(first_ms["ours"], 1), "peer_warm_up_ms": round(first_ms[peer], 1), "held_mb": held_mb},
    }
