"""Runs a solve on a GPU. The kernels decide when it ends, and the host only polls their state now and then."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import Library
from autotune_lib.ops.krylov import (
    BANKS,
    MEASURE,
    MEASURE_MB,
    RECALL,
    RESIDUAL,
    Action,
    B,
    Krylov,
    Multiply,
    Precondition,
    Q,
    R,
    Recipe,
    Status,
    Sweep,
    X,
    Z,
)
from autotune_lib.solvers.kernels import SolveKernels
from autotune_lib.solvers.launches import SolveLaunches
from autotune_lib.solvers.task import Task, worst

_GRAPH_STEPS = 12  # a multiple of the banks, and even for MINRES
# The time of a batch's products: long enough to hide a poll, and short enough to respond to Ctrl-C soon.
_LEAST_BATCH_US, _MOST_BATCH_US, _LEAST_STEPS = 70, 50_000, 6
# A solve is short if its steps and their products' time are within both limits. It is then queued whole, with no poll.
_SHORT_STEPS, _SHORT_US = 96, 5000
_FORESIGHT = 4  # early steps gain little, so the predicted steps left are capped at this multiple of those taken


def _share_left(first: float, norm: float, aim: float) -> float:
    """Returns the ratio of the steps left to the steps taken, if the residual goes on falling at the same rate."""
    is_falling = 0 < aim < norm and first / norm > 1
    return min(_FORESIGHT, math.log(norm / aim) / math.log(first / norm)) if is_falling else _FORESIGHT


@lru_cache(maxsize=256)
def _step(method: Krylov, recipe: Recipe, number: int) -> Sequence[Action]:
    return method.step(recipe, number)


def _recall(states: np.ndarray) -> list[Action]:
    """Brings back an earlier x for the systems that ask for one."""
    return [Sweep(RECALL)] * any(states["source"].tolist())


class Solve:
    """Solves as many systems as the kernels take at once. It can run again, with the same vectors and CUDA graph."""

    steps = 0  # the steps that the slowest system took in the last run

    def __init__(self, kernels: SolveKernels, task: Task, library: Library, like: Any, rows: int, given: int) -> None:
        self._kernels, self._task, self._library, self._given = kernels, task, library, given
        self._method, self._recipe = task.method, task.recipe
        self._launches = SolveLaunches(kernels, task, library, like, rows, given)
        self._products = sum(isinstance(action, Multiply) for action in self._steps(0, 1))
        self._restart: list[Action] = [Multiply(X, Q), Sweep(RESIDUAL), Precondition(R, Z, 2), self._method.begin]

    def run(self, b: Any, x0: Any, x: Any, systems: int | slice, stream: int) -> int:
        """Writes `x`, and returns `info`. `systems` indexes the work vectors' columns to match `b`, `x0` and `x`."""
        launches, task, is_waited_for = self._launches, self._task, False
        try:
            launches.begin(stream)
            for place, given in ((B, b), (X, x0))[: 1 + (x0 is not None)]:
                self._library.assign(launches.vector(place, systems), given)
            first = self._restart
            if task.precondition and x0 is not None:  # or else M b is known without another call of M
                first = [first[0], Sweep(RESIDUAL, True), Precondition(Q, Z), Sweep(MEASURE_MB), *first[2:]]
            launches.run([Sweep(MEASURE, x0 is not None, self._given), *first])
            if is_written := not (task.precondition or task.callback) and self._queue_first_steps():
                self._library.assign(x, launches.vector(X, systems))
            states = launches.states()
            while (states["status"] <= Status.RESTING).any():
                is_watched, is_written = task.precondition or (task.callback and task.watched != "cycle"), False
                states = (self._watched_cycle if is_watched else self._cycles if task.restart else self._cycle)(states)
                if task.callback and task.watched == "cycle":
                    task.callback(self._library.contiguous(launches.vector(X, 0)))
            if not (is_waited_for := is_written and not _recall(states)):
                launches.run(_recall(states))
                self._library.assign(x, launches.vector(X, systems))
        finally:
            if not is_waited_for:
                self._kernels.device.wait_for(stream)
        self.steps = int(states["steps"].max())
        self._kernels.count(self._products * self.steps)
        return worst(list(map(task.info, states["status"].tolist(), states["steps"].tolist())))

    def _queue_first_steps(self) -> bool:
        """Launches steps before the first poll. Returns whether the solve is likely to have ended after them.

        That is so if it is short, by its limit or by its last run. Ending a cycle does nothing to a system that is
        still running, except in MINRES with a shift, which would lose a sum that passes from step to step.
        """
        task, kernels = self._task, self._kernels
        expected = min(task.most_steps, self.steps or math.inf)
        is_short = expected <= _SHORT_STEPS and expected * kernels.product_us <= _SHORT_US and not task.shift
        if is_short and not self.steps:  # it may need far fewer than its limit
            is_short = expected <= max(task.restart, 2 * _GRAPH_STEPS)
        has_graph = self.steps > 0 and not kernels.is_large
        if task.restart:
            self._queue_cycles(math.ceil(expected / task.restart) if is_short else 0, has_graph)
        else:
            self._queue_steps(expected if is_short else _LEAST_STEPS if kernels.is_large else _GRAPH_STEPS, has_graph)
            self._launches.run([Sweep(RECALL), *self._restart] * is_short)
        return is_short

    def _queue_steps(self, count: float, as_graph: bool) -> None:
        """Launches at least that many steps: whole graphs, or else an even number."""
        if as_graph:
            self._launches.replay(self._some_steps, math.ceil(count / _GRAPH_STEPS))
        else:
            self._launches.run(self._steps(0, 2 * math.ceil(count / 2)))

    def _queue_cycles(self, times: int, as_graph: bool) -> None:
        if as_graph:
            self._launches.replay(self._whole_cycle, times)
        else:
            self._launches.run(self._whole_cycle * times)

    def _steps(self, first: int, count: int) -> Iterator[Action]:
        return (
            action for number in range(first, first + count) for action in _step(self._method, self._recipe, number)
        )

    def _after(self, actions: Sequence[Action]) -> np.ndarray:
        self._launches.run(actions)
        return self._launches.states()

    def _watched_cycle(self, states: np.ndarray) -> np.ndarray:
        """Runs one cycle step by step, for a preconditioner or a callback on the host."""
        task, number = self._task, 0
        while (states["status"] == Status.RUNNING).any() and number < (task.restart or math.inf):
            before, states = states["steps"][0], self._after([*self._steps(number, 1), *self._method.look()])
            number += 1
            if task.callback and states["steps"][0] > before and task.watched == "step":
                task.callback(self._library.contiguous(self._launches.vector(X, 0)))
            elif task.callback and states["steps"][0] > before and task.watched == "norm":
                task.callback(float(states["norm"][0] / states["b_norm"][0]))
        return self._after([*self._method.end(self._recipe), *_recall(states), *self._restart])

    def _cycle(self, states: np.ndarray) -> np.ndarray:
        """Runs one cycle of a method that does not restart by itself."""
        while (states["status"] == Status.RUNNING).any():
            count = self._next_batch(states)
            if self._kernels.is_large:
                self._queue_steps(count, as_graph=False)
            # A solve that has taken so few steps may end before building a CUDA graph pays off.
            elif states["steps"].max() < _GRAPH_STEPS and not self.steps:
                self._queue_steps(_GRAPH_STEPS, as_graph=False)
            else:
                self._queue_steps(count, as_graph=True)
            states = self._launches.states()
        return self._after(_recall(states) + self._restart)

    def _cycles(self, states: np.ndarray) -> np.ndarray:
        """Runs one or more whole cycles of a restarted method."""
        task = self._task
        times = 1 if task.callback else max(1, int(self._next_batch(states) / task.restart))
        is_young = states["cycles"].max() < 2 and not self.steps
        self._queue_cycles(times, as_graph=not (self._kernels.is_large or is_young))
        return self._launches.states()

    @cached_property
    def _some_steps(self) -> list[Action]:
        return list(self._steps(0, _GRAPH_STEPS))

    @cached_property
    def _whole_cycle(self) -> list[Action]:
        actions = [*self._steps(0, self._task.restart), *self._method.end(self._recipe), *self._restart]
        return actions + self._method.look() * (-sum(isinstance(action, Sweep) for action in actions) % BANKS)

    def _next_batch(self, states: np.ndarray) -> float:
        """Returns how many steps to launch before the next poll. Steps past the end change nothing, but take time."""
        task, product_us, steps = self._task, self._kernels.product_us, float(states["steps"].max())
        running = states[states["status"] == Status.RUNNING][["b_norm", "start", "norm", "aim"]].tolist()
        left = steps * max(_share_left(max(b_norm, start), norm, aim) for b_norm, start, norm, aim in running)
        allowed = task.most_steps - steps
        self._kernels.expect(self._launches.stream, self._products * min(left, allowed))
        self._launches.follow_the_ladder()
        wanted = max(_LEAST_STEPS, _LEAST_BATCH_US / product_us, min(left / 2, steps))
        return max(1, min(wanted, allowed, _MOST_BATCH_US / product_us))
