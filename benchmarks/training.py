"""A training step of unmodified PyTorch Geometric models on whole graphs, with `at.accelerate` and without."""

import math
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

import numpy as np

from autotune_lib.campaign.config import Campaign
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix.csr import to_host
from benchmarks import training_worker
from benchmarks.left_out import Line, each_left_out
from benchmarks.meters import tidy
from benchmarks.models import LAYERS
from benchmarks.power import power_log
from benchmarks.training_worker import Run, Task

_OURS = ("ours_compiled", "ours")
_PEERS = ("edge_index_compiled", "sparse_tensor", "edge_index", "sparse_tensor_compiled")
_MOST_IDLE_BYTES = 2**31
_FUSED_BY_PYG = ("gcn", "sage")  # the other layers turn a sparse tensor back into edges, or on a GPU refuse it


def _modes(model: str) -> list[str]:
    return [*_OURS, *(mode for mode in _PEERS if model in _FUSED_BY_PYG or mode != "sparse_tensor_compiled")]


def _end(worker: ProcessPoolExecutor) -> None:
    """At once, since a process whose GPU has faulted can take long to tidy up."""
    with suppress(BrokenProcessPool):
        worker.submit(os._exit, 0)
    worker.shutdown()


class _Workers(dict[object, ProcessPoolExecutor]):
    """One for each compiled model, so that they compile side by side, and one for all else."""

    def of(self, task: Task) -> ProcessPoolExecutor:
        if (key := self._key(task)) not in self:
            self[key] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self[key]

    def _key(self, task: Task) -> object:
        return task[:2] if task.mode.endswith("_compiled") else None

    def outcome(self, task: Task, best_ms: float) -> Run | str:
        """The worker's result, or else why there is none."""
        try:
            found = self.of(task).submit(training_worker.train, task, best_ms).result() or "out of memory"
        except NotImplementedError:
            found = "not supported"
        except Exception as error:
            _end(self.pop(self._key(task)))  # a fault leaves the process without a GPU
            return f"fails: {str(error).splitlines()[0][:80]}"
        if self.of(task).submit(tidy).result() > _MOST_IDLE_BYTES:  # as a step that ran out of memory may leave it
            _end(self.pop(self._key(task)))
        return found


def measure(gpu: int, campaign: Campaign, models: Sequence[str] = tuple(LAYERS)) -> Iterator[Line]:
    device, workers = open_device(gpu), _Workers()
    try:
        for name, matrix, database in each_left_out(device, campaign):
            with device.setup():
                ids = np.stack([to_host(each).astype("int32") for each in (matrix.indices, matrix.entry_rows())])
            np.save(edge_file := Path(database).with_name("edges.npy"), ids)
            about, nodes = {"gpu": device.gpu.model, "graph": name, "nnz": matrix.nnz}, matrix.shape[0]
            del matrix, ids
            place = "cpu" if device.xp is np else "cuda"
            tasks = [Task(model, mode, edge_file, nodes, database, place) for model in models for mode in _modes(model)]
            with power_log(device.gpu.uuid) as watts:
                yield from (about | line for line in _lines(workers, tasks, watts))
    finally:
        for worker in workers.values():
            _end(worker)


def _lines(workers: _Workers, tasks: Sequence[Task], watts: Callable[[float, float], float | None]) -> Iterator[Line]:
    compiling = {t: workers.of(t).submit(training_worker.prepare, t) for t in tasks if t.mode.endswith("_compiled")}
    failures = {task: error for task, future in compiling.items() if (error := future.exception())}
    for model in dict.fromkeys(task.model for task in tasks):
        outcomes: dict[str, Run | str] = {}
        for task in (each for each in tasks if each.model == model):
            best = _fastest(outcomes, _OURS if task.mode in _OURS else _PEERS)
            outcomes[task.mode] = (
                "does not compile" if task in failures else workers.outcome(task, best[1].time_ms if best else math.inf)
            )
        yield {"model": model} | _compared(outcomes, watts)


def _fastest(outcomes: dict[str, Run | str], modes: Sequence[str]) -> tuple[str, Run] | None:
    runs = [(mode, run) for mode, run in outcomes.items() if mode in modes and isinstance(run, Run)]
    return min(runs, key=lambda each: each[1].time_ms, default=None)


def _compared(outcomes: dict[str, Run | str], watts: Callable[[float, float], float | None]) -> Line:
    def figures(run: Run | None, *names: str) -> Line:
        power = run and watts(*run.window)
        values = run and (round(run.time_ms, 3), round(run.peak_mb, 1), power and round(power * run.time_ms / 1e3, 3))
        return dict(zip(names, values or (None,) * 3, strict=True))

    # A sparse tensor's existing self loops are kept beside the added ones, which makes it a slightly different model.
    runs = [(run.loss, 1e-2 if "sparse" in name else 1e-3) for name, run in outcomes.items() if isinstance(run, Run)]
    if not all(math.isclose(loss, runs[0][0], rel_tol=tolerance) for loss, tolerance in runs):
        raise ValueError(f"the losses differ: {outcomes}")
    (mode, ours), (peer, theirs) = (_fastest(outcomes, each) or (None, None) for each in (_OURS, _PEERS))
    return {
        **{"mode": mode, **figures(ours, "time_ms", "peak_mb", "energy_j")},
        **{"peer": peer and f"pyg_{peer}", **figures(theirs, "peer_ms", "peer_peak_mb", "peer_energy_j")},
        "all_ms": {name: round(run.time_ms, 3) if isinstance(run, Run) else run for name, run in outcomes.items()},
        "origin": "measured",
    }
