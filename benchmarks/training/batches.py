"""Training on mini-batches, each a new graph. Capturing is timed, while sampling and compiling are not."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.gpu.device import open_device
from benchmarks.left_out import Line, wait_for_background
from benchmarks.meters import MB, held_bytes, tidy, wall_ms
from benchmarks.training.models import Recipe, captured, new_model, random_data, step_of
from benchmarks.training.sampling import GRAPHS, SEEDS, sampled, small_graphs
from benchmarks.training.workers import SavedGraph, Workers, saved_graphs

MODES = ("eager", "graphed", "graphed_compiled")
_WAYS = ("peer", *MODES, "padded_peer")
_SPARE_NODES, _COMPARED_STEP, _FEW = 256, 8, 12


class Kind(NamedTuple):
    recipe: Recipe
    fan_outs: tuple[int, ...]  # none for batches of small graphs
    batches: int


KINDS = (
    Kind(Recipe("gin", 4), (), 2000),
    *(Kind(Recipe(model, 2), (15, 10), 2000) for model in ("sage", "gat")),
    *(Kind(Recipe(model, 3, 256), (15, 10, 5), 200) for model in ("sage", "gat")),
)
Step = Callable[[Any], Tensor]


@cache
def _inputs(graph: SavedGraph, kind: Kind) -> tuple[list[Any], Tensor, Tensor]:
    if kind.fan_outs:
        batches = sampled(graph.edge_index(), graph.nodes, kind.batches, kind.fan_outs)
    else:
        batches = small_graphs(graph.nodes, kind.batches, graph.place)
    return list(batches), *random_data(graph.nodes, graph.place, kind.recipe.width)


def _padded_by_hand(step: Step, batches: Sequence[Any]) -> Step:
    """It knows the largest batch beforehand."""
    nodes, edges = max(len(each.n_id) for each in batches) + _SPARE_NODES, max(each.num_edges for each in batches)
    ids = batches[0].n_id
    spare = (nodes - 1 - torch.arange(edges, device=ids.device) % _SPARE_NODES).expand(2, -1)
    members = None if batches[0].batch is None else ids.new_full((nodes,), GRAPHS)
    fixed = Data(n_id=ids.new_zeros(nodes), edge_index=spare.clone(), batch=members)
    replay = captured(lambda: step(fixed))

    def padded(batch: Any) -> Tensor:
        ids, edge_index = batch.n_id, batch.edge_index
        fixed.n_id[: len(ids)] = ids
        torch.cat([edge_index, spare[:, edge_index.shape[1] :]], 1, out=fixed.edge_index)
        if members is not None:
            members.fill_(GRAPHS)[: len(ids)] = batch.batch
        return replay()

    return padded


def _step(graph: SavedGraph, kind: Kind, way: str) -> Any:
    (batches, features, labels), is_padded = _inputs(graph, kind), way == "padded_peer"
    model, labelled = new_model(kind.recipe, way in MODES, graph.place), SEEDS if kind.fan_outs else GRAPHS
    model = torch.compile(model, dynamic=False) if is_padded or way == "graphed_compiled" else model
    train = step_of(model, is_padded)

    def step(batch: Any) -> Tensor:
        ids = batch.n_id
        return train(features[ids], batch.edge_index, labels[ids[:labelled]], batch.batch, int(is_padded))

    return at.graphed(step) if way.startswith("graphed") else _padded_by_hand(step, batches) if is_padded else step


def prepare(graph: SavedGraph, kind: Kind) -> None:
    """Compiles everything, on models that are then dropped."""
    for way in _WAYS:
        train(graph, kind, way, kind.batches if way == "graphed_compiled" else _FEW)
    tidy()


def train(graph: SavedGraph, kind: Kind, way: str, count: int) -> Line:
    tidy()
    (batches, *_), step, losses, replays = _inputs(graph, kind), _step(graph, kind, way), [], 0

    def epoch() -> None:
        nonlocal replays
        for number, batch in enumerate(batches[:count]):
            loss = step(batch)
            replays += not getattr(step, "why_not", True)
            if number == min(_COMPARED_STEP, count - 1):
                losses.append(loss.clone())

    wait_for_background()
    held_bytes()
    time_ms = wall_ms(epoch) / count
    line = {"time_ms": round(time_ms, 3), "peak_mb": round(sum(held_bytes()) / MB), "loss": float(losses[0])}
    return line | {"replays": replays, "nnz": sum(each.num_edges for each in batches) // len(batches)}


def compared(kind: Kind, runs: dict[str, Line]) -> Iterator[Line]:
    if not all(math.isclose(run["loss"], runs["peer"]["loss"], rel_tol=2e-3) for run in runs.values()):
        raise ValueError(f"the losses differ: {runs}")
    batches = f"{len(kind.fan_outs)} hops" if kind.fan_outs else "small graphs"
    about = {"model": kind.recipe.kind, "batches": batches, "count": kind.batches, "width": kind.recipe.width}
    peers = {f"{name}_ms": runs[name]["time_ms"] for name in ("peer", "padded_peer")}
    for mode in (each for each in MODES if each in runs):
        figures = {name: each for name, each in runs[mode].items() if name != "loss"}
        yield about | {"mode": mode} | figures | peers | {"peer_peak_mb": runs["peer"]["peak_mb"], "origin": "measured"}


def measure(gpu: int, campaign: Campaign) -> Iterator[Line]:
    device = open_device(gpu)
    with saved_graphs(device, campaign) as (graph,), Workers() as workers:
        for each in [workers[kind].submit(prepare, graph, kind) for kind in KINDS]:
            each.result()
        for kind in KINDS:
            runs = {way: workers[kind].submit(train, graph, kind, way, kind.batches).result() for way in _WAYS}
            workers.end(kind)
            yield from ({"gpu": device.gpu.model} | line for line in compared(kind, runs))
