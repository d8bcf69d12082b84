"""What a solve is asked for, once its arguments have been checked."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from autotune_lib.ops.krylov import Krylov, Recipe
from autotune_lib.ops.sparse import Preconditioner

BREAKDOWN = -1
Watched = Literal["step", "cycle", "norm"]  # a callback gets x after each of the first two, or each step's residual


class Task(NamedTuple):
    method: Krylov
    rtol: float
    atol: float
    most_steps: float
    most_cycles: float
    shift: float = 0.0
    restart: int = 0
    preconditioner: Preconditioner = "none"
    precondition: Any = None  # for "other": a function of one vector, whose `T` is that of the transposed system
    callback: Callable[[Any], Any] | None = None
    watched: Watched = "step"

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.preconditioner, bool(self.shift), self.restart)

    @property
    def jacobi_shift(self) -> float | None:
        return self.shift if self.method.name == "minres" else None

    def iterations(self, steps: float, cycles: float) -> int:
        """The `info` of a solve that has not converged: its iterations, in the unit of `maxiter`."""
        return max(1, int(steps if self.most_steps < self.most_cycles else cycles))


def worst(infos: list[int]) -> int:
    """The `info` of several systems."""
    return BREAKDOWN if BREAKDOWN in infos else max(infos, default=0)
