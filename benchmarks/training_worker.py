"""Trains one model in one mode, in a process of its own, since a compiled peer may fault."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import autotune_lib as at
from benchmarks.meters import MB, held_bytes, tidy, wall_ms
from benchmarks.models import Trainer, random_data

_COMPARED_STEP, _ROUNDS, _HOPELESS = 2, 5, 1.3
_WARM_UP_MS, _WARM_UP_STEPS, _MEASURED_MS = 500, (8, 300), 600
_COMPILING_SHARE = 0.06
_compiled: dict[str, Any] = {}


class Task(NamedTuple):
    model: str
    mode: str  # a `Trainer`'s, with "_compiled" after it if it is
    edge_file: Path
    nodes: int
    database: str
    place: str


class Run(NamedTuple):
    time_ms: float
    peak_mb: float
    loss: float
    window: tuple[float, float]  # of time.perf_counter, in which it ran back to back


class _Compiled(Exception):
    """The program is ready, and it is not its turn to run."""


def _inductor(graph: Any, inputs: Any) -> Callable[..., Any]:
    """A kernel's first run picks its launch by timing, which must not happen while other processes use the GPU."""
    program = torch._inductor.compile_fx.compile_fx(graph, inputs)

    def run(*arguments: Any) -> Any:
        if not _compiled["may_run"]:
            raise _Compiled
        return program(*arguments)

    return run


def _inputs(task: Task, trainer: Trainer, will_run: bool = True) -> tuple[torch.Tensor, ...]:
    (x, labels), ids = random_data(task.nodes, task.place), torch.from_numpy(np.load(task.edge_file, mmap_mode="c"))
    edge_index = ids.to(task.place).long() if will_run else labels.new_empty(ids.shape)
    return x, trainer.edges(edge_index, task.nodes), labels


def prepare(task: Task) -> None:
    """Compiles both passes for this graph's sizes: as one graph, or else with the breaks that the compiler needs."""
    import torch._inductor.compile_fx

    torch._inductor.config.compile_threads = 1
    torch._functorch.config.force_non_lazy_backward_lowering = True
    is_whole = not (task.mode.startswith("sparse") or _compiled.get("has_breaks"))
    try:
        _compile(task, is_whole)
    except torch._dynamo.exc.TorchDynamoException:
        if task.mode.startswith("ours") or not is_whole:
            raise
        _compiled["has_breaks"] = True
        _compile(task, is_whole=False)
    tidy()


def _compile(task: Task, is_whole: bool) -> None:
    """One with breaks has to run, within a share of the memory. What it has not reached then compiles in its turn."""
    torch.compiler.reset()
    trainer = Trainer(task.model, task.mode.removesuffix("_compiled"), task.place)
    trainer.model = torch.compile(trainer.model, fullgraph=is_whole, dynamic=False, backend=_inductor)
    _compiled.update(trainer=trainer, may_run=not is_whole)
    limit = torch.cuda.set_per_process_memory_fraction if task.place == "cuda" else lambda _: None
    limit(_COMPILING_SHARE)
    try:
        trainer.model(*_inputs(task, trainer, will_run=not is_whole))
    except (_Compiled, torch.OutOfMemoryError):
        _compiled["may_run"] = True
    finally:
        limit(1.0)


def train(task: Task, best_ms: float) -> Run | None:
    """None if it runs out of memory. A mode that is far behind `best_ms` is timed only briefly."""
    try:
        with at.options(database=task.database):
            return _train(task, best_ms)
    except (torch.OutOfMemoryError, MemoryError):
        return None


def _train(task: Task, best_ms: float) -> Run:
    trainer = (
        _compiled.pop("trainer") if task.mode.endswith("_compiled") else Trainer(task.model, task.mode, task.place)
    )
    inputs, losses = _inputs(task, trainer), []

    def step() -> None:
        losses.append(trainer.step(*inputs))

    wall_ms(step, _COMPARED_STEP)
    if task.mode.startswith("ours"):  # until the ladder has left its first rung
        wall_ms(step, int(np.clip(_WARM_UP_MS / wall_ms(step), *_WARM_UP_STEPS)))
    held_bytes()
    started, time_ms = time.perf_counter(), min(wall_ms(step), wall_ms(step))
    if time_ms < _HOPELESS * best_ms:
        steps = math.ceil(_MEASURED_MS / _ROUNDS / time_ms)
        started, time_ms = time.perf_counter(), statistics.median(wall_ms(step, steps) for _ in range(_ROUNDS))
    return Run(time_ms, sum(held_bytes()) / MB, float(losses[_COMPARED_STEP]), (started, time.perf_counter()))
