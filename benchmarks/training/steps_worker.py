"""Trains one model on one whole graph, in each mode of both sides."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._inductor.compile_fx import compile_fx
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

import autotune_lib as at
from benchmarks.left_out import no_decisions, wait_for_background
from benchmarks.meters import MB, held_bytes, tidy, wall_ms
from benchmarks.power import power_log
from benchmarks.training.models import Recipe, captured, new_model, random_data, step_of
from benchmarks.training.own_layers import OWN_LAYERS
from benchmarks.training.workers import SavedGraph

_COMPARED_STEP, _ROUNDS = 5, 3
_MEASURED_MS, _SETTLING_MS, _MOST_SETTLING_STEPS, _JOULES_MS = 150, 250, 60, 600
_COMPILED = ("compiled", "reduce-overhead", "captured")
_may_run = False


class Task(NamedTuple):
    graph: SavedGraph
    model: str
    is_ours: bool
    mode: str  # "eager", one of _COMPILED, "captured_eager", or "sparse_tensor"


class Run(NamedTuple):
    time_ms: float
    peak_mb: float
    loss: float
    energy_j: float | None = None


class _Compiled(Exception):
    """The program is ready, and it is not its turn to run."""


@cache
def _backend(has_graphs: bool) -> Callable[..., Any]:
    """Inductor in its default mode, or under "reduce-overhead".

    A kernel's first run picks its launch by timing, which must not happen while other processes use the GPU.
    """

    def backend(graph: Any, inputs: Any) -> Callable[..., Any]:
        options = torch._inductor.list_mode_options("reduce-overhead") if has_graphs else None
        program = compile_fx(graph, inputs, config_patches=options)

        def run(*arguments: Any) -> Any:
            if not _may_run:
                raise _Compiled
            return program(*arguments)

        return run

    return backend


def _model(task: Task, edge_index: Tensor) -> Any:
    model = new_model(Recipe(task.model, has_norms=True), task.is_ours, task.graph.place)
    if isinstance(model.layers[0], OWN_LAYERS):
        model.edge_features = [random_data(task.graph.nnz, task.graph.place)[0]]
    if task.mode not in _COMPILED:
        return model
    for layer in model.layers if task.model == "gcn" else ():  # as a first call would, after which it compiles anew
        layer._cached_edge_index = gcn_norm(edge_index, None, task.graph.nodes)
    return torch.compile(model, fullgraph=True, dynamic=False, backend=_backend(task.mode == "reduce-overhead"))


def prepare(tasks: Sequence[Task], is_small: bool) -> None:
    """Compiles both passes for this graph's sizes, and on a small graph our kernels too."""
    graph = tasks[0].graph
    (x, labels), edge_index = random_data(graph.nodes, graph.place), graph.edge_index()
    for task in tasks:
        if task.mode in _COMPILED:
            with suppress(_Compiled):
                _model(task, edge_index)(x, edge_index, labels)
        elif task.is_ours and task.mode == "eager" and is_small:
            with at.options(database=graph.database, mode="estimate"):
                step_of(_model(task, edge_index))(x, edge_index, labels)
    del x, edge_index
    wait_for_background()
    tidy()


def train(task: Task, uuid: str) -> Run | None:
    """None if it runs out of memory. Given the GPU's `uuid`, one more run reads its joules."""
    global _may_run
    _may_run = True
    try:
        with at.options(database=task.graph.database), no_decisions():
            return _train(task, uuid)
    except (torch.OutOfMemoryError, MemoryError):
        return None
    finally:
        tidy()


def _step(task: Task) -> Callable[[], Tensor]:
    graph, is_captured = task.graph, task.mode.startswith("captured")
    (x, labels), edges = random_data(graph.nodes, graph.place), graph.edge_index()
    if task.mode == "sparse_tensor":
        edges = to_torch_csr_tensor(edges.flip(0), None, graph.nodes, is_coalesced=True)
    step = step_of(_model(task, edges), is_captured and not task.is_ours)
    if is_captured and task.is_ours:
        return partial(at.graphed(step), x, edges, labels)
    return captured(partial(step, x, edges, labels)) if is_captured else partial(step, x, edges, labels)


def _train(task: Task, uuid: str) -> Run:
    step: Any = _step(task)
    for _ in range(_COMPARED_STEP):
        step()
    loss, time_ms = float(step()), wall_ms(step)
    for _ in range(2 * task.is_ours):  # until the graph has its plans, and those have left their first rung
        wall_ms(step, min(_MOST_SETTLING_STEPS, math.ceil(_SETTLING_MS / time_ms)))
        wait_for_background()
    held_bytes()
    steps = math.ceil(_MEASURED_MS / _ROUNDS / wall_ms(step, 2))
    run = Run(statistics.median(wall_ms(step, steps) for _ in range(_ROUNDS)), sum(held_bytes()) / MB, loss)
    if task.is_ours and task.mode.startswith("captured") and step.func.why_not:
        raise ValueError(f"the step is not replayed: {step.func.why_not}")
    if not uuid:
        return run
    with power_log(uuid) as watts:
        started, time_ms = time.perf_counter(), wall_ms(step, math.ceil(_JOULES_MS / run.time_ms))
        power = watts(started, time.perf_counter())
    return run._replace(energy_j=power and power * time_ms / 1e3)
