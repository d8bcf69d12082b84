"""A training step of unmodified PyTorch Geometric models on whole graphs, on our kernels and on PyG's."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from itertools import product

from autotune_lib.campaign.config import Campaign
from autotune_lib.gpu.device import open_device
from benchmarks.left_out import Line
from benchmarks.training import steps_worker
from benchmarks.training.steps_worker import Run, Task
from benchmarks.training.workers import SavedGraph, Workers, saved_graphs

MODELS, MODES = ("gcn", "sage", "gat", "transformer"), ("eager", "compiled", "reduce-overhead", "captured")
GENERATED = (
    "ResGatedGraphConv",
    "FiLMConv",
    "GENConv",
    "PNAConv",
    "CGConv",
    "GatedGCN",
    "EdgeGCN",
    "InteractionNetwork",
)
_LARGE = 50_000_000  # with this many entries the host's time plays no part, and so neither do CUDA graphs
Outcomes = dict[tuple[bool, str], Run | str]  # by whether the run is ours, and its mode. Text tells why there is none


def _tasks(graph: SavedGraph, model: str) -> list[Task]:
    """What PyG has compiled comes last, since that can fault. Its GAT does, and so is also captured as it is."""
    if graph.nnz > _LARGE:  # the other layers turn a sparse tensor back into edges
        ours, peers = MODES[:2], ("sparse_tensor" if model in ("gcn", "sage") else "eager", "compiled")
        return [Task(graph, model, *each) for each in (*product([True], ours), *product([False], peers))]
    if model in GENERATED:
        return [Task(graph, model, *each) for each in product([True, False], ["eager", "captured"])]
    theirs = [MODES[0], *["captured_eager"] * (model == "gat"), *MODES[1:]]
    return [Task(graph, model, *each) for each in (*product([True], MODES), *product([False], theirs))]


def measure(gpu: int, campaign: Campaign, models: Sequence[str] = MODELS) -> Iterator[Line]:
    device = open_device(gpu)
    with saved_graphs(device, campaign) as graphs, Workers() as workers:
        cases = list(product(graphs, models))
        # What fails to compile here fails again in its turn, and its line then says so.
        fit_together = {case: case[0].nnz <= _LARGE and case[1] in MODELS for case in cases}
        wait([workers[case].submit(steps_worker.prepare, _tasks(*case), fit_together[case]) for case in cases])
        for graph, model in cases:
            outcomes: Outcomes = {}
            for task in _tasks(graph, model):
                uuid = device.gpu.uuid * (model in MODELS and (task.mode.startswith("captured") or graph.nnz > _LARGE))
                try:
                    found = workers[graph, model].submit(steps_worker.train, task, uuid).result() or "out of memory"
                except Exception as error:
                    found = f"fails: {next(iter(str(error).splitlines()), '')[:120]}"
                outcomes[task.is_ours, task.mode] = found
            workers.end((graph, model))
            about = {"gpu": device.gpu.model, "model": model, "graph": graph.name, "nnz": graph.nnz}
            yield from (about | line for line in compared(outcomes, graph.nnz > _LARGE))


def _side(outcomes: Outcomes, is_ours: bool, mode: str) -> Line:
    """The figures of one side's fastest run in this mode, or in any if the mode is "fastest"."""
    own = {
        name: run
        for (side, name), run in outcomes.items()
        if side == is_ours and mode in (name.split("_")[0], "fastest")
    }
    runs, peer = [(run, name) for name, run in own.items() if isinstance(run, Run)], "" if is_ours else "peer_"
    if not runs:
        return {f"{peer or 'time_'}ms": None, f"{peer}failure": next(iter(own.values()))}
    run, name = min(runs, key=lambda each: each[0].time_ms)
    figures = {f"{peer or 'time_'}ms": round(run.time_ms, 3), f"{peer}peak_mb": round(run.peak_mb, 1)}
    return figures | {f"{peer}energy_j": run.energy_j and round(run.energy_j, 3), f"{peer}run": name}


def compared(outcomes: Outcomes, is_large: bool) -> Iterator[Line]:
    # A sparse tensor's existing self loops are kept beside the added ones, which makes it a slightly different model.
    runs = [(run.loss, 1e-2 if "sparse" in key[1] else 2e-3) for key, run in outcomes.items() if isinstance(run, Run)]
    if not all(math.isclose(loss, runs[0][0], rel_tol=tolerance) for loss, tolerance in runs):
        raise ValueError(f"the losses differ: {outcomes}")
    for mode in ["fastest"] if is_large else (each for each in MODES if (False, each) in outcomes):
        yield {"mode": mode, **_side(outcomes, True, mode), **_side(outcomes, False, mode), "origin": "measured"}
