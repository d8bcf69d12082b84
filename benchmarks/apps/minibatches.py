"""Training on sampled neighbourhoods or on batches of small graphs, each a new graph. Making those is not timed."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import autotune_lib as at
from benchmarks.left_out import Line
from benchmarks.meters import MB, held_bytes, tidy, wall_ms
from benchmarks.models import WIDTH, Trainer, random_data

SEEDS, FAN_OUTS = 1024, (15, 10)
_GRAPHS, _GRAPH_NODES = 128, (10, 50)  # in a batch, and the least and most in each, as in molecules
_MODES = ("edge_index", "sparse_tensor")
_PARTS, _TRIAL_SHARE = 10, 0.04


class Batch(NamedTuple):
    nodes: Tensor  # the seeds come first
    edge_index: Tensor
    members: Tensor | None = None  # each node's graph, if there are several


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


def small_graphs(edge_index: Tensor, nodes: int, count: int) -> Iterator[Batch]:
    """Random trees with their edges in both directions. Only their nodes' features are from the large graph."""
    torch.manual_seed(2)
    place = edge_index.device
    for _ in range(count):
        sizes = torch.randint(*_GRAPH_NODES, (_GRAPHS,), device=place)
        members = torch.repeat_interleave(sizes)
        roots, own = (sizes.cumsum(0) - sizes)[members], torch.arange(len(members), device=place)
        parents = roots + torch.randint_like(own, 2**62) % (own - roots).clamp(min=1)
        edges = torch.stack([own, parents])[:, own != roots]
        yield Batch(torch.randint_like(own, nodes), torch.cat([edges, edges.flip(0)], 1), members)


def measure(app: str, edge_index: Tensor, nodes: int, count: int = 500) -> Iterator[Line]:
    """The sides take turns on parts of the batches. Ours starts cold, while PyG has tried its modes on others."""
    tidy()
    (source, _, kind), place, trials = app.rpartition("_"), edge_index.device.type, math.ceil(count * _TRIAL_SHARE)
    batches = list((sampled if source == "minibatch" else small_graphs)(edge_index, nodes, count + 2 * trials))
    (x, labels), labelled, losses = random_data(nodes, place), SEEDS if source == "minibatch" else _GRAPHS, {}
    trainers = {mode: Trainer(kind, mode, place) for mode in _MODES}

    def train(mode: str, part: list[Batch]) -> None:
        for batch in part:
            edges = trainers[mode].edges(batch.edge_index, len(batch.nodes))
            losses[mode] = trainers[mode].step(x[batch.nodes], edges, labels[batch.nodes[:labelled]], batch.members)

    for start in (count, count + trials):
        trial_ms = {mode: wall_ms(partial(train, mode, batches[start : start + trials])) for mode in _MODES}
    peer = min(trial_ms, key=trial_ms.__getitem__)
    trainers = {mode: Trainer(kind, mode, place) for mode in (peer, "ours")}
    parts, held_mb = {mode: list[float]() for mode in trainers}, []
    for part in range(_PARTS):
        for mode, times in parts.items():
            held_bytes()
            times.append(round(wall_ms(partial(train, mode, batches[part:count:_PARTS])), 1))
        held_mb.append(round(sum(held_bytes()) / MB, 1))
        if not part and not math.isclose(losses["ours"], losses[peer], rel_tol=0.02):
            raise ValueError(f"the {kind}'s loss is {losses['ours']}, and in PyG {losses[peer]}")
    yield {
        **{"app": app, "width": WIDTH, "batches": count},
        "on_our_kernels": all(layer.is_accelerated for layer in at.layers(trainers["ours"].model)),
        "nnz": sum(batch.edge_index.shape[1] for batch in batches) // len(batches),
        **{"time_ms": round(sum(parts["ours"]), 1), "peer": f"pyg_{peer}", "peer_ms": round(sum(parts[peer]), 1)},
        **{"first_tenth_ms": parts["ours"][0], "peer_first_tenth_ms": parts[peer][0], "held_mb": held_mb},
    }
