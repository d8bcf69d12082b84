"""A solve on the host, by SciPy. It is scaled and checked here, so that `info` means what it does on a GPU."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import linalg

from autotune_lib.binding.diagonal import inverted
from autotune_lib.runtime.solve_task import BREAKDOWN, Task

_TOLERATED_SETBACKS = 2


class _Ended(Exception):
    """Leaves SciPy's loop."""


def _norm(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector.astype("float64")))


class HostSolver:
    def __init__(self, matrix: scipy.sparse.csr_array, dtype: str, task: Task) -> None:
        self._task, self._dtype, self._matrix, self._m = task, dtype, matrix.astype(dtype), None
        if task.shift:
            self._matrix = self._matrix - task.shift * scipy.sparse.eye_array(matrix.shape[0], dtype=dtype)
        if task.preconditioner == "jacobi":
            self._m = scipy.sparse.diags_array(inverted(matrix.diagonal(), dtype, task.jacobi_shift))
        elif task.precondition:
            self._m = linalg.LinearOperator(matrix.shape, task.precondition, dtype=dtype)

    def run(self, b: np.ndarray, x0: np.ndarray | None) -> tuple[np.ndarray, int]:
        """Of one system."""
        if not (largest := float(abs(b).max(initial=0))) or not math.isfinite(largest):
            return np.zeros(len(b), self._dtype), BREAKDOWN if largest else 0
        task, self._exponent, self._steps = self._task, math.frexp(largest)[1], 0
        with np.errstate(all="ignore"):
            self._b, self._x = self._scaled(b, -1), self._scaled(np.zeros_like(b) if x0 is None else x0, -1)
            self._tolerance = max(task.rtol * _norm(self._b), np.ldexp(task.atol, -self._exponent))
            best, setbacks, info = math.inf, 0, 0
            while True:
                x = self._scaled(self._x, 1)
                if (norm := self._residual(self._scaled(x, -1))) <= self._tolerance:
                    return x, 0
                setbacks, best = setbacks + (norm >= best), min(best, norm)
                if not math.isfinite(norm) or (setbacks > _TOLERATED_SETBACKS and info < 0):
                    return x, BREAKDOWN
                if setbacks > _TOLERATED_SETBACKS or self._steps >= self._most or (task.restart and self._steps):
                    return x, info if task.restart and info > 0 else max(1, self._steps)
                with suppress(_Ended):
                    self._x, info = self._call(self._tolerance / 8**setbacks)

    @property
    def _most(self) -> float:
        return min(self._task.most_steps, self._task.most_cycles)

    def _scaled(self, vector: np.ndarray, sign: int) -> np.ndarray:
        return np.ldexp(vector.astype(self._dtype), sign * self._exponent)

    def _residual(self, x: np.ndarray) -> float:
        return _norm(self._b - self._matrix @ x)

    def _call(self, aim: float) -> tuple[np.ndarray, int]:
        task = self._task
        named: dict[str, Any] = {
            "rtol": 0,
            "maxiter": int(self._most - self._steps),
            "M": self._m,
            "callback": self._watch,
        }
        if task.method.name != "minres":  # whose own test is not of the residual alone
            named["atol"] = max(aim, np.finfo("float64").tiny)
        if task.restart:
            kind = "x" if task.watched != "norm" else "legacy" if task.most_steps < task.most_cycles else "pr_norm"
            named |= {"restart": task.restart, "callback_type": kind}
        return getattr(linalg, task.method.name)(self._matrix, self._b, self._x.copy(), **named)

    def _watch(self, x: Any) -> None:
        task = self._task
        self._steps += 1
        if task.callback:
            task.callback(x if task.watched == "norm" else self._scaled(x, 1))
        if not np.isfinite(x).all() or (task.method.name == "minres" and self._residual(x) <= self._tolerance):
            self._x = x + np.zeros_like(self._x)
            raise _Ended
