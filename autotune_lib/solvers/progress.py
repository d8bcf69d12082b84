"""When a solve on the host starts a cycle, when it stops, and which x it returns.

These are the rules of cuda/include/krylov_progress.cuh, which gives their reasons.
"""

from math import inf, isfinite, ldexp, sqrt

import numpy as np

from autotune_lib.ops.krylov import Status
from autotune_lib.solvers.task import Task

_TOLERATED, _CAUTION = 2, 4


class Progress:
    """The progress of one system's solve.

    Norms are NumPy floats, so dividing by zero does not raise. An x is replaced, and never written to in place.
    """

    def __init__(self, task: Task, x: np.ndarray, scale: float, b_norm: float, mb_norm: float) -> None:
        """Residuals and their norms are multiplied by `scale`."""
        self.x, self.scale, self.b_norm, self.epsilon = x, scale, b_norm, float(np.finfo(x.dtype).eps)
        self._task, self._mb_norm, self._tolerance = task, mb_norm, max(task.rtol * b_norm, task.atol * scale)
        self.status, self.steps, self.cycles = Status.RESTING, 0, 0
        self._setbacks, self.a_norm, self._drift, self._peak = 0, 0.0, 0.0, 0.0
        self._is_strict = self._is_cut_short = self._is_broken = False
        self._best = self._best_m = self._least = self._least_m = self._lowest = self._saved = inf
        self._best_x = self._saved_x = x

    @property
    def is_running(self) -> bool:
        return self.status == Status.RUNNING

    def begins_cycle(self, norm: float, m_norm: float, estimates_mr: bool) -> bool:
        """Returns whether a new cycle begins, given the norms of x's true residual r and of M r.

        If the status is still RESTING afterwards, x has been replaced by a saved one.
        """
        tolerance, share = self._tolerance, self._tolerance / self.b_norm
        is_met, m_lags = norm <= tolerance, self._task.recipe.has_m and m_norm > share * self._mb_norm
        if is_met and m_lags and m_norm > sqrt(share) * self._mb_norm:
            self._is_strict = True
        if is_met and not (self._is_strict and m_lags):
            self.status = Status.CONVERGED
            return False

        gains = self._keep_best(norm, m_norm, estimates_mr)
        is_stuck, is_broken = self._setbacks + (not gains) > _TOLERATED, self._is_broken or not isfinite(norm)
        ends = is_broken or is_stuck or self.steps >= self._task.most_steps
        has_strayed = self._is_cut_short and (self._saved <= self._lowest or self._saved < norm)
        if isfinite(self._saved) and (ends or has_strayed):
            self._drift = 0.0 if self._saved < self._best else self._drift
            self.x, self._saved = self._saved_x, inf
            return False
        if ends:
            has_failed = is_broken or (is_stuck and self._is_cut_short and self.cycles == self._setbacks + 1)
            failure = Status.BROKEN if has_failed else Status.STAGNANT if is_stuck else Status.EXHAUSTED
            self.x, self.status = self._best_x, Status.CONVERGED if self._best <= tolerance else failure
            return False

        self._setbacks += not gains
        self.start = m_norm if estimates_mr else norm
        wanted = self.start * (tolerance / norm)
        if self._is_strict or estimates_mr:
            wanted = min(wanted, self.start * (share * self._mb_norm / m_norm))
        self.aim = max(self.start * self.epsilon, ldexp(wanted * (0.9 if self.cycles else 1), -3 * self._setbacks))
        self.status, self.cycles = Status.RUNNING, self.cycles + 1
        self._is_cut_short, self._lowest = False, self._saved
        return True

    def _keep_best(self, norm: float, m_norm: float, estimates_mr: bool) -> bool:
        """Remembers x if it is the best so far. Returns whether the last cycle has gained anything."""
        is_met, was_met, nearly = norm <= self._tolerance, self._best <= self._tolerance, 1 - self.epsilon
        judged = norm + min(norm, _CAUTION * self._drift)
        is_best = (not was_met or m_norm < self._best_m) if is_met else judged < self._best
        gains = is_best if is_met else norm < self._least * nearly
        gains = gains or (estimates_mr and m_norm < self._least_m * nearly)
        if is_best:
            self._best = judged if self._is_cut_short and not is_met else norm
            self._best_m, self._best_x, self._drift = m_norm, self.x, 0.0
        self._least, self._least_m = min(self._least, norm), min(self._least_m, m_norm)
        is_stopped = self.cycles == 1 and self.steps >= self._task.most_steps and not self._is_cut_short
        if is_stopped and not (is_met or was_met) and judged < self._task.leeway * min(self._best, self._saved):
            self._best_x, self._saved = self.x, inf
        return gains

    def weigh(self, estimate: float, length: float) -> None:
        """Saves x if it looks better than the next x. Call it before x is replaced.

        `estimate` is the next x's estimated residual norm, and `length` is the length of the move to it.
        """
        self._drift = max(self._drift, self.epsilon * self.a_norm * length)
        if (score := estimate + _CAUTION * self._drift) < self._lowest:
            self._lowest = score
        elif self._lowest < self._saved:
            self._saved, self._saved_x = self._lowest, self.x

    def count_step(self, estimate: float) -> None:
        self.steps += 1
        if not estimate * self.epsilon**2 < self.start:
            self.cut_short()
        elif estimate <= self.aim or self.steps >= self._task.most_steps:
            self.status = Status.RESTING
        elif self._task.most_left < inf:
            self._peak = max(self._peak, estimate)
            self._task.check_pace(self.steps, self._peak, estimate, self.aim)

    def cut_short(self) -> None:
        self.status, self._is_cut_short = Status.RESTING, True

    def break_down(self) -> None:
        self._is_broken = True
        self.cut_short()
