"""When a solve on the host starts a cycle, when it stops, and which x it returns.

These are the rules of cuda/krylov_progress.cuh, which gives their reasons. A test holds that the two decide alike.
"""

from math import inf, isfinite, ldexp, sqrt

import numpy as np

from autotune_lib.ops.krylov import Status
from autotune_lib.runtime.solve_task import Task

_TOLERATED = 2  # of breakdowns, and of cycles that gain nothing


class Progress:
    """Of one system. Norms are NumPy's floats, which may be divided by zero. An x is replaced, and never written to."""

    def __init__(self, task: Task, x: np.ndarray, scale: float, b_norm: float, mb_norm: float) -> None:
        """Residuals and their norms are multiplied by `scale`."""
        self.x, self.scale, self.b_norm, self.epsilon = x, scale, b_norm, float(np.finfo(x.dtype).eps)
        self._task, self._mb_norm, self._tolerance = task, mb_norm, max(task.rtol * b_norm, task.atol * scale)
        self.status, self.steps, self.cycles = Status.RESTING, 0, 0
        self._setbacks = self._faults = 0
        self._is_strict = self._is_cut_short = False
        self._best = self._best_m = self._least_m = self._lowest = self._saved = inf
        self._best_x = self._saved_x = x

    @property
    def is_running(self) -> bool:
        return self.status == Status.RUNNING

    def begins_cycle(self, norm: float, m_norm: float, estimates_mr: bool) -> bool:
        """Takes the norms of x's true residual r and of M r. If the system still rests after it, x has changed."""
        tolerance, share = self._tolerance, self._tolerance / self.b_norm
        is_met, m_lags = norm <= tolerance, self._task.recipe.has_m and m_norm > share * self._mb_norm
        if is_met and m_lags and m_norm > sqrt(share) * self._mb_norm:
            self._is_strict = True
        if is_met and not (self._is_strict and m_lags):
            self.status = Status.CONVERGED
            return False

        gains = self._keep_best(norm, m_norm, estimates_mr)
        is_stuck = self._faults > _TOLERATED or self._setbacks + (not gains) > _TOLERATED
        ends = not isfinite(norm) or is_stuck or self.steps >= self._task.most_steps
        if self._saved < (self._best if ends else norm if self._is_cut_short else 0):
            self.x, self._lowest, self._saved = self._saved_x, inf, inf
            return False
        if ends:
            is_broken = not isfinite(norm) or (is_stuck and self._faults)
            failure = Status.BROKEN if is_broken else Status.STAGNANT if is_stuck else Status.EXHAUSTED
            self.x, self.status = self._best_x, Status.CONVERGED if self._best <= tolerance else failure
            return False

        self._setbacks += not gains
        self._least = self.start = m_norm if estimates_mr else norm
        wanted = self.start * (tolerance / norm)
        if self._is_strict or estimates_mr:
            wanted = min(wanted, self.start * (share * self._mb_norm / m_norm))
        self.aim = max(self.start * self.epsilon, ldexp(wanted * (0.9 if self.cycles else 1), -3 * self._setbacks))
        self.status, self.cycles = Status.RUNNING, self.cycles + 1
        self._noise, self._is_cut_short, self._lowest = 0.0, False, self._saved
        return True

    def _keep_best(self, norm: float, m_norm: float, estimates_mr: bool) -> bool:
        """Returns whether the last cycle has gained anything."""
        is_met, was_met, nearly = norm <= self._tolerance, self._best <= self._tolerance, 1 - self.epsilon
        is_best = (not was_met or m_norm < self._best_m) if is_met else norm < self._best
        gains = (is_best if is_met else norm < self._best * nearly) or (
            estimates_mr and m_norm < self._least_m * nearly
        )
        if is_best:
            self._best, self._best_m, self._best_x = norm, m_norm, self.x
        self._least_m = min(self._least_m, m_norm)
        if self._lowest < self._saved:
            self._saved = inf
        is_stopped = self.cycles == 1 and self.steps >= self._task.most_steps and not self._is_cut_short
        if is_stopped and not (is_met or was_met) and norm < self._task.leeway * min(self._best, self._saved):
            self._best_x, self._saved = self.x, inf
        return gains

    def weigh(self, estimate: float, rounding: float | None = None) -> None:
        """Call it before x is replaced by the one that has this estimate."""
        if rounding is None:
            self._least = min(self._least, estimate)
            rounding = self.epsilon * estimate * (estimate / self._least) if estimate > self._least else 0
        self._noise = max(self._noise, rounding)
        if estimate + self._noise < self._lowest:
            self._lowest = estimate + self._noise
        elif self._lowest < self._saved:
            self._saved, self._saved_x = self._lowest, self.x

    def count_step(self, estimate: float) -> None:
        self.steps += 1
        if not estimate * self.epsilon < self.start:
            self.break_down()
        elif estimate <= self.aim or self.steps >= self._task.most_steps:
            self.status = Status.RESTING

    def cut_short(self) -> None:
        self.status, self._is_cut_short = Status.RESTING, True

    def break_down(self, is_fatal: bool = False) -> None:
        self._faults += _TOLERATED + 1 if is_fatal else 1
        self.cut_short()
