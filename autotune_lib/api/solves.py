"""A solve as the attempts that it may take: with Jacobi and then multigrid, or in float32 and then float64."""

import math
from functools import partial
from typing import Any

from autotune_lib.api import extensions
from autotune_lib.api.conversion import detached
from autotune_lib.api.following import Following, maker_like
from autotune_lib.api.preconditioners import StoredVCycle, VCycle
from autotune_lib.api.solve_arguments import Applied, task_of
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.api.systems import Fixed, System, Systems
from autotune_lib.gpu.arrays import HOST, cast, is_tensor
from autotune_lib.matrix.dtypes import EPSILON
from autotune_lib.programs.diagonal import ZeroOnDiagonal
from autotune_lib.runtime.checks import place_name
from autotune_lib.selection.choice import ON_THE_HOST
from autotune_lib.selection.explanation import Explanation, explained
from autotune_lib.selection.options import current_options, using
from autotune_lib.solvers.costs import multigrid_steps
from autotune_lib.solvers.task import Task, TooSlow

_MOST_CYCLES = 500  # after so many steps with multigrid, M="auto" goes back to Jacobi
_TIGHTER = (2.0**-3, 2.0**-12)  # shares of the tolerance for a solve in float64, which leave the rest to x's rounding


def solve(A: System, b: Any, x0: Any, task: Task, fixed: Fixed | None = None) -> tuple[Any, int]:
    if is_tensor(b):
        return extensions.load["torch_solves"]().solve(A, b, x0, task, fixed)
    return attempts(Systems(A._constant(), b, task), x0, fixed)


def attempts(systems: Systems, x0: Any, fixed: Fixed | None) -> tuple[Any, int]:
    """Leaves the task that found x in `systems`, with its M made."""
    if systems.task.multigrid == "auto" and not (fixed or isinstance(x0, str)) and 0 not in systems.shape:
        x, info = _with_either(systems, x0)
    else:
        x, info = _with_multigrid(systems, fixed).solve(x0, fixed)
    if info and systems.dtype == "float32":
        with using(current_options()._replace(deterministic=True) if fixed else current_options()):
            if (refined := _refined(systems, x)) is not None:
                return refined, 0
    return x, info


def _cycle_for(systems: Systems) -> StoredVCycle:
    return StoredVCycle(systems.matrix, None, systems.task.jacobi_shift)


def _with_multigrid(systems: Systems, fixed: Fixed | None = None) -> Systems:
    """Makes the M that the task names. A plan keeps it."""
    task = systems.task
    if task.multigrid:
        M = (fixed and fixed.multigrid) or Applied(_cycle_for(systems), "M")
        systems.task = task._replace(precondition=M, multigrid="")
    elif task.jacobi_shift is not None and isinstance(cycle := task.operator, VCycle):
        systems.task = task._replace(precondition=Applied(cycle.positive(systems.index), "M"))
    return systems


def _with_either(systems: Systems, x0: Any) -> tuple[Any, int]:
    """Starts with Jacobi, and starts again with multigrid if that seems quicker, or if Jacobi fails."""
    cycle, task, taken = _cycle_for(systems), systems.task._replace(multigrid=""), 0
    state, jacobi = cycle.matrix._state, task._replace(preconditioner="jacobi")

    def attempt(own: Task, start: Any, most_steps: float = math.inf) -> tuple[Any, int]:
        """The steps of all attempts count."""
        nonlocal taken
        systems.task, systems.steps = own._replace(most_steps=min(most_steps, task.most_steps - taken)), 0
        x, info = systems.solve(start, None)
        taken = systems.steps = taken + systems.steps
        systems.task = own._replace(most_left=math.inf)
        return x, info if info <= 0 else math.ceil(taken / task.counted_steps)

    setting_up, solving = multigrid_steps(state.matrix, systems.index == HOST)
    unpaid = 0 if cycle.is_built(systems.index) else max(0, setting_up - state.steps_to_spare)
    is_jacobi_left = False
    try:
        x, info = attempt(jacobi._replace(most_left=unpaid + solving), x0)
        state.steps_to_spare += max(0, taken - solving)
        if not info or taken >= task.most_steps or systems.dtype == "float32":
            return x, info
    except TooSlow as slow:
        taken, is_jacobi_left = int(slow.steps), True
    except ZeroOnDiagonal:
        pass
    x, info = attempt(task._replace(precondition=Applied(cycle, "M")), x0, _MOST_CYCLES if is_jacobi_left else math.inf)
    has_failed = info and taken < task.most_steps and (info < 0 or systems.steps >= _MOST_CYCLES)
    return attempt(jacobi, x) if has_failed and is_jacobi_left else (x, info)


def _refined(systems: Systems, x: Any) -> Any:
    """Goes on in float64 where rounding has stopped a solve in float32. Returns an x that is good enough, or None."""
    A, b, task = systems.A, systems.b, systems.task
    is_within_reach = task.rtol >= EPSILON["float32"] / 2 or task.atol
    if not (is_within_reach and systems.steps < task.most_steps and getattr(A, "has_steps", True)):
        return None

    narrowed = partial(cast, dtype="float32")
    wide = task._replace(most_steps=task.most_steps - systems.steps)
    M, callback = task.precondition, task.callback
    if M and not (isinstance(M, Applied) and M.operator.has_steps):
        wide = wide._replace(precondition=lambda vector: M(narrowed(vector)))
    if callback and task.watched != "norm":
        wide = wide._replace(callback=lambda vector: callback(narrowed(vector)))
    test = task_of("cg", A.shape[0], rtol=task.rtol, atol=task.atol)._replace(most_steps=0, shift=task.shift)
    for share in _TIGHTER:
        x, info = Systems(A, b, wide._replace(rtol=task.rtol * share, atol=task.atol * share), "float64").solve(x, None)
        if not Systems(A, b, test, "float64").solve(rounded := narrowed(x), None)[1]:
            return rounded
        if info:
            break
    return None


def _planned(systems: Systems) -> Fixed:
    is_named, fixed = bool(systems.task.multigrid), _with_multigrid(systems).planned()
    fixed.multigrid = systems.task.precondition if is_named else None
    return fixed


class SolvePlan:
    """A solver whose kernels stay as they are, so that the same `b` and `x0` always give the same bits.

    `at.plan("cg", A, b, ...)` makes one, and calling it with `b` and optionally `x0` returns `(x, info)`. It keeps
    its vectors and its CUDA graph from call to call.
    """

    def __init__(self, A: System, b: Any, task: Task) -> None:
        if not isinstance(A, SparseMatrix):
            raise TypeError(f"a plan needs a matrix as A: call at.linalg.{task.method.name} with an operator")
        self._task = task
        self._refuse_lost_gradient()
        systems = Systems(A._constant(), detached(b), task)
        self._form = self._form_of(systems)
        like = self._like = maker_like(systems.b)
        self._fixed = Following(A, f"at.linalg.{task.method.name}", lambda now: _planned(Systems(now, like(), task)))

    def with_values(self, new: Any) -> "SolvePlan":
        """A plan with the same settings for `A.with_values(new)`, which shares this one's storage format."""
        with using(self._fixed.options):
            return SolvePlan(self._fixed.matrix.with_values(new), self._like(), self._task)

    def _refuse_lost_gradient(self) -> None:
        """Raises if the shift requires a gradient. A Parameter may have been unfrozen since the plan was made."""
        if (shift := self._task.shift_tensor) is not None and shift.requires_grad:
            call = f"at.linalg.{self._task.method.name}"
            raise ValueError(f"shift requires a gradient, which a plan does not give: call {call}, or pass a number")

    @staticmethod
    def _form_of(systems: Systems) -> str:
        return f"{systems.dtype} of shape {systems.shape} on {place_name(systems.index)}"

    def __call__(self, b: Any, x0: Any = None) -> tuple[Any, int]:
        self._refuse_lost_gradient()
        A, fixed = self._fixed()
        if (form := self._form_of(Systems(A, detached(b), self._task))) != self._form:
            raise ValueError(f"this solve is in {form}, but the plan is for {self._form}: make another with at.plan")
        return solve(A, b, x0, self._task, fixed)

    @property
    def explanation(self) -> Explanation:
        """The explanation of the kernel that runs the method's sweeps, not of the matrix product."""
        return explained(
            next((kernels.sweeps.serving[0] for kernels in self._fixed()[1].kernels.values()), ON_THE_HOST)
        )
