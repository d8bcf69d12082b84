"""What a solve is asked for, once its arguments have been checked."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from autotune_lib.ops.krylov import Krylov, Recipe, Status
from autotune_lib.ops.sparse import Preconditioner

BREAKDOWN = -1
Watched = Literal["step", "cycle", "norm"]  # a callback gets x after each step or cycle, or each residual norm
_FEWEST_CYCLES = 20  # with fewer steps allowed, multigrid would not finish either
_PACE_FORESIGHT = 3  # so Jacobi gets a third of what multigrid would cost, to show its rate
_FORESIGHT = 4  # early steps gain little, so the predicted steps left are capped at this multiple of those taken


class TooSlow(Exception):
    """Another preconditioner will be quicker."""

    def __init__(self, steps: float) -> None:
        self.steps = steps


def share_left(first: float, norm: float, aim: float) -> float:
    """Returns the ratio of the steps left to the steps taken, if the residual goes on falling at the same rate."""
    is_falling = 0 < aim < norm and first / norm > 1
    return min(_FORESIGHT, math.log(norm / aim) / math.log(first / norm)) if is_falling else _FORESIGHT


class Task(NamedTuple):
    method: Krylov
    rtol: float
    atol: float
    most_steps: float
    counted_steps: int = 1  # the steps that count as one iteration in `maxiter` and `info`
    shift: float = 0.0
    restart: int = 0
    preconditioner: Preconditioner = "none"
    precondition: Any = None  # for "other": a function of one vector
    callback: Callable[[Any], Any] | None = None
    watched: Watched = "step"
    leeway: float = 1  # see `Krylov`
    shift_tensor: Any = None  # the tensor that `shift` was read from, which may require a gradient
    multigrid: str = ""  # "amg" or "auto", if M is still to be made from the matrix
    most_left: float = math.inf  # TooSlow is raised if the steps left seem to exceed this, or those still allowed

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.preconditioner, bool(self.shift), self.restart)

    @property
    def jacobi_shift(self) -> float | None:
        return self.shift if self.method.name == "minres" else None

    @property
    def operator(self) -> Any:
        """The operator that `precondition` applies, or None if that is absent or a bare function."""
        return getattr(self.precondition, "operator", None)

    def check_pace(self, steps: float, peak: float, norm: float, aim: float) -> None:
        """Raises TooSlow. The rate is that from the residual's `peak`, since it often rises at first."""
        left, allowed = steps * min(_PACE_FORESIGHT, share_left(peak, norm, aim)), self.most_steps - steps
        if allowed >= min(_FEWEST_CYCLES, self.most_left) and left > min(self.most_left, allowed):
            raise TooSlow(steps)

    def info(self, status: float, steps: float) -> int:
        if status in (Status.CONVERGED, Status.BROKEN):
            return 0 if status == Status.CONVERGED else BREAKDOWN
        return max(1, math.ceil(steps / self.counted_steps))


def worst(infos: list[int]) -> int:
    """The `info` of several systems."""
    return BREAKDOWN if BREAKDOWN in infos else max(infos, default=0)
