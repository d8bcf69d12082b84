"""What a solve is asked for, once its arguments have been checked."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from autotune_lib.ops.krylov import Krylov, Recipe, Status
from autotune_lib.ops.sparse import Preconditioner

BREAKDOWN = -1
Watched = Literal["step", "cycle", "norm"]  # a callback gets x after each step or cycle, or each residual norm


class Task(NamedTuple):
    method: Krylov
    rtol: float
    atol: float
    most_steps: float
    counted_steps: int = 1  # the steps that count as one iteration in `maxiter` and `info`
    shift: float = 0.0
    restart: int = 0
    preconditioner: Preconditioner = "none"
    precondition: Any = None  # for "other": a function of one vector, whose `T` is the transposed system's or None
    callback: Callable[[Any], Any] | None = None
    watched: Watched = "step"
    leeway: float = 1  # see `Krylov`
    shift_tensor: Any = None  # the tensor that `shift` was read from, which may require a gradient

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.preconditioner, bool(self.shift), self.restart)

    @property
    def jacobi_shift(self) -> float | None:
        return self.shift if self.method.name == "minres" else None

    def info(self, status: float, steps: float) -> int:
        if status in (Status.CONVERGED, Status.BROKEN):
            return 0 if status == Status.CONVERGED else BREAKDOWN
        return max(1, math.ceil(steps / self.counted_steps))


def worst(infos: list[int]) -> int:
    """The `info` of several systems."""
    return BREAKDOWN if BREAKDOWN in infos else max(infos, default=0)
