"""Runs a solve on a GPU. The kernels decide when it ends, and the host follows their state from behind."""

import math
from collections.abc import Sequence
from functools import lru_cache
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
from autotune_lib.programs.loop import Batch
from autotune_lib.solvers.kernels import SolveKernels
from autotune_lib.solvers.launches import SolveLaunches
from autotune_lib.solvers.task import share_left, worst

_GRAPH_STEPS = 12  # a multiple of the banks, and even for MINRES
# Limits on the time of a batch's products: to respond to Ctrl-C soon, and to follow it with another before any state
# has been read.
_MOST_BATCH_US, _MOST_BLIND_US = 25_000, 100
# A solve is short if its steps and their products' time are within both limits. It is then queued whole.
_SHORT_STEPS, _SHORT_US = 96, 5000
_FORETELLING = ("status", "b_norm", "start", "norm", "aim")


@lru_cache(maxsize=256)
def _step(method: Krylov, recipe: Recipe, number: int) -> Sequence[Action]:
    return method.step(recipe, number)


def _restart(method: Krylov) -> list[Action]:
    """Tests the true residual, and begins a cycle from it if one is needed."""
    return [Multiply(X, Q), Sweep(RESIDUAL), Precondition(R, Z, 2), method.begin]


@lru_cache(maxsize=64)
def _round(method: Krylov, recipe: Recipe, steps: int) -> list[Action]:
    """The actions that a batch repeats: an even number of steps, or a whole cycle of a restarted method."""
    actions = [action for number in range(steps) for action in _step(method, recipe, number)]
    if not recipe.restart:
        return actions
    actions += [*method.end(), *_restart(method)]
    return actions + method.look() * (-sum(isinstance(action, Sweep) for action in actions) % BANKS)


def _steps_left(states: np.ndarray) -> float | None:
    """A prediction for the slowest system, or None if none is running."""
    shares = [
        share_left(max(b_norm, start), norm, aim)
        for status, b_norm, start, norm, aim in zip(*(states[n].tolist() for n in _FORETELLING), strict=True)
        if status == Status.RUNNING
    ]
    return max(states["steps"].tolist()) * max(shares) if shares else None


def _have_ended(states: np.ndarray) -> bool:
    return min(states["status"].tolist()) > Status.RESTING


def _recall(states: np.ndarray) -> list[Action]:
    """Brings back an earlier x for the systems that ask for one."""
    return [Sweep(RECALL)] * any(states["source"].tolist())


class Solve:
    """Solves as many systems as the kernels take at once. It can run again, with the same vectors and CUDA graph."""

    steps = 0  # the steps that the slowest system took in the last run
    _peaks: Any = 0  # of each system's residual. A solve that watches its pace runs only once
    _batch_steps = 0  # the steps in the latest batch

    def __init__(self, kernels: SolveKernels, library: Library, like: Any, rows: int, given: int) -> None:
        self._kernels, self._task, self._library, self._given = kernels, (task := kernels.task), library, given
        self._method, self._recipe = task.method, task.recipe
        self._launches = SolveLaunches(kernels, library, like, rows, given)
        self._products = sum(isinstance(action, Multiply) for action in _step(self._method, self._recipe, 0))
        self._round_steps = task.restart or (2 if kernels.is_large else _GRAPH_STEPS)
        if kernels.has_long_steps and _step(self._method, self._recipe, 0) == _step(self._method, self._recipe, 1):
            self._round_steps = 1
        # The rest of a restarted method's cycle would be too much to run past its end.
        self._is_stepwise = kernels.calls_the_host or (kernels.has_long_steps and task.restart > 0)
        self._restart = _restart(self._method)

    def run(self, b: Any, x0: Any, x: Any, systems: int | slice, stream: int) -> int:
        """Writes `x`, and returns `info`. `systems` indexes the work vectors' columns to match `b`, `x0` and `x`."""
        launches, task = self._launches, self._task
        try:
            self._kernels.expect(stream, 0)
            launches.begin(stream)
            for place, given in ((B, b), (X, x0))[: 1 + (x0 is not None)]:
                self._library.assign(launches.vector(place, systems), given)
            first = self._restart
            if task.precondition and x0 is not None:  # or else M b is known without another call of M
                first = [first[0], Sweep(RESIDUAL, True), Precondition(Q, Z), Sweep(MEASURE_MB), *first[2:]]
            launches.run([Sweep(MEASURE, x0 is not None, self._given), *first])
            is_watched = self._is_stepwise or task.callback
            states = self._watched() if is_watched else self._unwatched(x, systems)
            if is_watched or _recall(states):
                launches.run(_recall(states))
                self._library.assign(x, launches.vector(X, systems))
                self._kernels.device.wait_for(stream)
        except BaseException:
            launches.loop.abandon(stream)
            raise
        self.steps = int(max(states["steps"].tolist()))
        self._kernels.count(self._products * self.steps)
        return worst(list(map(task.info, states["status"].tolist(), states["steps"].tolist())))

    def release(self) -> None:
        self._launches.release()

    def _check_pace(self, states: np.ndarray) -> None:
        if self._task.most_left < math.inf:
            self._peaks = np.fmax(self._peaks, np.fmax(states["norm"], states["start"]))
            for state, peak in zip(states, self._peaks, strict=True):
                if state["status"] == Status.RUNNING:
                    self._task.check_pace(state["steps"], peak, state["norm"], state["aim"])

    def _unwatched(self, x: Any, systems: int | slice) -> np.ndarray:
        """Runs the cycles. `x` is written before each wait, so that the last needs no other to follow it."""
        launches, restarts = self._launches, self._task.restart
        # A whole cycle of a restarted method is too much to launch for an x0 that may be good enough.
        if not (self._queue_if_short() or restarts):
            self._run_loop()
        while True:
            self._library.assign(x, launches.vector(X, systems))
            if _have_ended(states := launches.states()):
                return states
            self._run_loop()

    def _run_loop(self) -> None:
        """Takes steps until no system is running, and then launches the test of the true residual."""
        launches = self._launches
        statuses = launches.last_read["status"]
        launches.loop.run(launches.stream, self._queue_batch, lambda: Status.RUNNING in statuses.tolist())
        if not self._task.restart:
            launches.run(_recall(launches.last_read) + self._restart)

    def _queue_if_short(self) -> bool:
        """Launches the whole solve if it is short, by its limit or by its last run, and returns whether it is.

        Ending a cycle does nothing to a system that is still running, except in MINRES with a shift, which would lose
        a sum that passes from step to step.
        """
        task = self._task
        expected = min(task.most_steps, self.steps or math.inf)
        is_short = expected <= _SHORT_STEPS and expected * self._kernels.product_us <= _SHORT_US and not task.shift
        if is_short and not self.steps:  # it may need far fewer than its limit
            is_short = expected <= max(task.restart, 2 * _GRAPH_STEPS) and not self._kernels.has_long_steps
        if is_short:
            self._queue_rounds(math.ceil(expected / self._round_steps))
            self._launches.run([] if task.restart else [Sweep(RECALL), *self._restart])
        return is_short

    def _queue_batch(self, is_ahead: bool) -> Batch | None:
        """Launches the loop's next steps, unless they would follow an unread batch that is likely to be the last.

        Steps past the end change nothing, but take time, and so does each reading of the state. Batches that grow as
        the root of the steps taken balance the two, and they shrink again as the end comes near.
        """
        launches, kernels, unread = self._launches, self._kernels, self._batch_steps * is_ahead
        states, wanted = launches.last_read, 0.0
        if (left := _steps_left(states)) is not None:
            self._check_pace(states)
            steps = max(states["steps"].tolist())
            left = min(left, self._task.most_steps - steps)
            if is_ahead and left <= unread:
                return None
            kernels.expect(launches.stream, self._products * left)
            launches.follow_the_ladder()
            wanted = min((left - unread) / 4, 2 * math.sqrt(steps), _MOST_BATCH_US / kernels.product_us)
        elif unread * kernels.product_us > _MOST_BLIND_US:
            return None
        rounds = max(1, int(wanted / self._round_steps))
        self._queue_rounds(rounds)
        self._batch_steps = rounds * self._round_steps
        return launches.batch()

    def _queue_rounds(self, count: int) -> None:
        # A restarted method's graph may be so long that it does not pay off in one cycle.
        is_young = self._task.restart and not self.steps and self._launches.last_read["cycles"].max() < 2
        actions = _round(self._method, self._recipe, self._round_steps)
        if self._kernels.is_large or is_young:
            self._launches.run(actions * count)
        else:
            self._launches.replay(actions, count)

    def _after(self, actions: Sequence[Action]) -> np.ndarray:
        self._launches.run(actions)
        return self._launches.states()

    def _watched(self) -> np.ndarray:
        """Runs the cycles while the host looks at each step or cycle."""
        task, launches = self._task, self._launches
        states = launches.states()
        while not _have_ended(states):
            self._check_pace(states)
            if self._is_stepwise or task.watched != "cycle":
                states = self._watched_cycle(states)
            else:
                self._queue_rounds(1)
                states = launches.states()
            if task.callback and task.watched == "cycle":
                task.callback(self._library.contiguous(launches.vector(X, 0)))
        return states

    def _watched_cycle(self, states: np.ndarray) -> np.ndarray:
        """Runs one cycle step by step."""
        task, number = self._task, 0
        while (states["status"] == Status.RUNNING).any() and number < (task.restart or math.inf):
            before = states["steps"][0]
            states = self._after([*_step(self._method, self._recipe, number), *self._method.look()])
            number += 1
            self._check_pace(states)
            if task.callback and states["steps"][0] > before and task.watched == "step":
                task.callback(self._library.contiguous(self._launches.vector(X, 0)))
            elif task.callback and states["steps"][0] > before and task.watched == "norm":
                task.callback(states["norm"][0] / states["b_norm"][0])
        return self._after([*self._method.end(), *_recall(states), *self._restart])
