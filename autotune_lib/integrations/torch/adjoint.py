"""Solves the systems of a backward pass, for which the forward solve's method, M and limits may not suit.

Whichever method finds y, it counts only by its true residual in the transposed matrix itself.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from scipy.sparse import linalg
from torch import Tensor

from autotune_lib.api.operators import Foreign, Multiple, NoTranspose, Operator, Sum, identity
from autotune_lib.api.preconditioners import assembled
from autotune_lib.api.solve_arguments import LONGEST_RESTART, USUAL_RESTART, Applied, task_of
from autotune_lib.api.solves import attempts
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.api.systems import System, Systems
from autotune_lib.gpu.arrays import HOST
from autotune_lib.programs.diagonal import inverted
from autotune_lib.solvers.task import BREAKDOWN, Task

_SYMMETRIC_WITHIN = 1e-5
_BASIS_NUMBERS = 2**26  # the most numbers in the basis of the last resort, which is GMRES with few restarts
_SUFFICIENT_RTOL = 1e-8  # accepted if a smaller rtol cannot be reached
# A matrix is singular if it shrinks a vector to the rounding errors of its entries, or of float64's products.
_NULL_WITHIN = {torch.float32: 2.0**-24, torch.float64: 2.0**-48}
_MOST_ROUNDING = 0.01  # the largest rounding error accepted in A y, as a share of the right-hand side
_PROJECTIONS, _PROJECTION_RTOL = 5, 1e-6


class _TransposedFunction:
    """Applies the transpose of a linear function by running its backward pass."""

    def __init__(self, operator: Operator, like: Tensor) -> None:
        self.T, self._input = operator, like.new_ones(len(like)).requires_grad_()
        with torch.enable_grad():
            self._output = operator @ self._input.clone()
        self(self._input.detach())

    def __call__(self, vector: Tensor) -> Tensor:
        return torch.autograd.grad(self._output, self._input, vector, retain_graph=True)[0]


def _transposed(operator: Operator, like: Tensor) -> Operator | None:
    """None if the operator has no transpose of its own, and autograd cannot differentiate it."""
    try:
        if not (transposed := operator.T).has_steps:
            transposed @ like.new_zeros(len(like))  # SciPy's operators tell only now that they have no transpose
        return transposed
    except (NoTranspose, NotImplementedError):
        pass
    try:
        return Foreign(_TransposedFunction(operator, like), operator.shape, "a transpose")
    except (RuntimeError, BufferError, ValueError):
        return None


def _transposed_system(A: System, like: Tensor) -> System:
    if isinstance(A, SparseMatrix):
        return A.T
    if (transposed := _transposed(A, like)) is not None:
        return transposed
    one, other = probe(like, 2, len(like))
    image = (A @ one).double()
    if abs(other.double() @ image - one.double() @ (A @ other).double()) > 10 * _SYMMETRIC_WITHIN * image.norm():
        raise RuntimeError("A is not symmetric and has no transpose, so the gradient is unknown: give it rmatvec")
    return A


def probe(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).normal_(generator=torch.Generator(like.device).manual_seed(0))


def _looks_symmetric(A: System, transposed: System, like: Tensor) -> bool:
    vector = probe(like, len(like))
    product, other = ((each._constant() @ vector).double() for each in (A, transposed))
    return bool((product - other).norm() <= _SYMMETRIC_WITHIN * product.norm())


def _checked_solve(A: System, b: Tensor, task: Task, start: Tensor | None = None) -> tuple[Tensor, int]:
    """Solves, and reports a breakdown if y is so large that the rounding errors of A y matter.

    Where there is no solution, y may grow until those errors alone happen to give b.
    """
    y, info = attempts(Systems(A, b, task), start, None)
    if info:
        return y, info
    errors = y * probe(y, *y.shape) * torch.finfo(y.dtype).eps
    rounding, size = (each.double().norm(dim=0) for each in (A @ errors - task.shift * errors, b))
    return y, BREAKDOWN if (rounding > _MOST_ROUNDING * size).any() else 0


class AdjointSystem:
    """The transposed system of a task. Use it without gradients. NumPy's vectors are in float64."""

    def __init__(self, A: System, task: Task, x: Tensor) -> None:
        self.transposed = _transposed_system(A, x)
        self._A, self._like, self.task, self._knows_m = self.transposed._constant(), x, task, True
        self._is_symmetric = task.method.is_symmetric and _looks_symmetric(A, self.transposed, x)
        if task.precondition and not self._is_symmetric:
            transposed = _transposed(task.precondition.operator, x)
            self.task = task._replace(precondition=Applied(transposed, "M") if transposed else task.precondition)
            self._knows_m = transposed is not None

    def first_try(self, b: Tensor, steps: float) -> tuple[Tensor, int]:
        """Solves with the forward solve's method, or with BiCGSTAB if that method needs a symmetry that A lacks."""
        A, task = self._A, self.task
        if task.method.is_symmetric and not self._is_symmetric:
            A, task = self._shifted, self._by("bicgstab", self._in_float64)
        return _checked_solve(A, b, task._replace(most_steps=min(steps, task.most_steps)))

    def solution(self, b: np.ndarray, size: float) -> np.ndarray:
        """Tries each method in turn until one reaches a residual of rtol * `size`."""
        rtol = self.task.rtol
        for task in self._tasks:
            y, info = self._solve(task._replace(rtol=0, atol=rtol * size), b)
            if info and rtol < _SUFFICIENT_RTOL:
                y, info = self._solve(task._replace(rtol=0, atol=_SUFFICIENT_RTOL * size), b, y)
            if not info:
                return y
        raise RuntimeError(
            f"no method solves the adjoint system of this {self.task.method.name} solve, so the gradient is unknown: "
            "raise rtol or pass a better M. If A is singular, make the loss independent of its null space"
        )

    def unreachable(self, b: np.ndarray) -> np.ndarray:
        """The part r of b for which there is no solution: b - r is in the range of A, and M r in its null space."""
        null, within = self.preconditioned(b), _NULL_WITHIN[self._like.dtype]
        negligible, row_sizes = self.task.rtol / 10 * np.linalg.norm(null), self._row_sizes()
        for _ in range(_PROJECTIONS * self._knows_m):
            if not (size := np.linalg.norm(null)) > negligible:
                break
            image = self._image(null)
            if (share := np.linalg.norm(image / np.where(row_sizes, row_sizes, 1)) / size) <= within:
                return self.unpreconditioned(null)
            # With a smaller tolerance, a solve would take the rounding errors for an eigenvalue.
            rtol = max(_PROJECTION_RTOL, 0.7 * within / share)
            null = null - self._solve(self._tasks[0]._replace(rtol=rtol), image)[0]
        return 0 * b

    def preconditioned(self, vector: np.ndarray) -> np.ndarray:
        if M := self._in_float64:
            return M(self._tensor(vector)).numpy(force=True)
        return vector * self._jacobi

    def unpreconditioned(self, vector: np.ndarray) -> np.ndarray:
        if not self.task.precondition:
            return vector / self._jacobi
        M, size = linalg.LinearOperator(self._A.shape, self.preconditioned, dtype="float64"), abs(vector).max()
        rtol = max(self.task.rtol / 10, 8 * torch.finfo(self._like.dtype).eps)  # M works in that dtype
        found, info = linalg.lgmres(M, vector / (size or 1), rtol=rtol)
        if info:
            raise RuntimeError(
                "A is singular and M picks one of its solutions in a way that is unknown, and so is the gradient: "
                "make the loss independent of the null space, as by subtracting the mean of x"
            )
        return found * size

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self._host.diagonal()

    @cached_property
    def _jacobi(self) -> Any:
        if self.task.preconditioner != "jacobi":
            return 1.0
        return inverted(self.diagonal, "float64", None if self.task.jacobi_shift is None else 0)

    @cached_property
    def _host(self) -> scipy.sparse.csr_array:
        matrix = self._A if isinstance(self._A, SparseMatrix) else assembled(self._A, HOST)
        return matrix.to_scipy() - self.task.shift * scipy.sparse.eye_array(len(self._like), format="csr")

    @cached_property
    def _shifted(self) -> System:
        if self.task.shift and not isinstance(self._A, SparseMatrix):
            return Sum(self._A, Multiple(-self.task.shift, identity(len(self._like))))
        return SparseMatrix(self._host) if self.task.shift else self._A

    def _image(self, vector: np.ndarray) -> np.ndarray:
        if isinstance(self._A, SparseMatrix):
            return self._host @ vector
        return (self._shifted @ self._tensor(vector)).numpy(force=True)

    def _row_sizes(self) -> np.ndarray:
        """The sum of each row's magnitudes. For an operator it is estimated from a few random vectors."""
        if isinstance(self._A, SparseMatrix):
            return abs(self._host).sum(axis=1)
        return np.max(
            [abs(self._image(each)) for each in np.random.default_rng(0).normal(size=(8, len(self._like)))], 0
        )

    @cached_property
    def _in_float64(self) -> Callable[[Tensor], Tensor] | None:
        M, dtype = self.task.precondition, self._like.dtype
        if M and M.operator.has_steps:
            return M.__call__  # a solve would round a cycle that it recognised, and projections need the exact one
        return M and (lambda vector: M(vector.to(dtype)).double())

    def _by(self, name: str, M: Any, **settings: Any) -> Task:
        task = task_of(name, len(self._like), rtol=self.task.rtol, **settings)
        return task._replace(preconditioner=self.task.preconditioner, precondition=M, most_steps=self.task.most_steps)

    @cached_property
    def _tasks(self) -> list[Task]:
        """The solves to try, in order. They are repeated without M, which may do harm if it could not be transposed."""
        restart = min(LONGEST_RESTART, max(USUAL_RESTART, _BASIS_NUMBERS // len(self._like)))
        names = (self.task.method.name, "minres") if self._is_symmetric else ("bicgstab",)
        tasks = [self._by(name, self._in_float64) for name in dict.fromkeys(names)]
        tasks.append(self._by("gmres", self._in_float64, restart=restart))
        plain = [each._replace(preconditioner="none", precondition=None) for each in tasks]
        return tasks + plain * self.task.recipe.has_m

    def _tensor(self, vector: np.ndarray) -> Tensor:
        return torch.tensor(vector, dtype=torch.float64, device=self._like.device)

    def _solve(self, task: Task, b: np.ndarray, start: np.ndarray | None = None) -> tuple[np.ndarray, int]:
        y, info = _checked_solve(self._shifted, self._tensor(b), task, None if start is None else self._tensor(start))
        return y.numpy(force=True), info
