"""A solve's gradients. With y the solution of the transposed system for x's gradient, b's is y and A's is -y x^T.

A singular system has many solutions, and a solve finds the one with x - x0 = M A z for some z. If the loss depends on
that choice, a part r of x's gradient has no y. It adds (M^T r) z^T to A's gradient, and Jacobi's M adds a diagonal.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from autotune_lib.api import calls
from autotune_lib.api.preconditioners import StoredVCycle
from autotune_lib.api.solves import attempts
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.api.systems import Fixed, System, Systems
from autotune_lib.integrations.torch.adjoint import AdjointSystem, probe
from autotune_lib.integrations.torch.operator import is_transformed
from autotune_lib.selection.options import current_options, using
from autotune_lib.solvers.task import Task

_USUAL_RTOL, _STEPS_EACH_ROW, _SAME_WITHIN = 1e-5, 10, 100


class _Solution(NamedTuple):
    A: Any  # a matrix, or an operator with constant values
    task: Task  # the task for the backward pass
    x: Tensor
    steps: int  # the steps that the forward solve took
    info: int = 0
    start: Tensor | None = None
    probed: Tensor | None = None  # A times a random vector, if A is a function that may change


def _backward_task(task: Task, b: Tensor, info: int) -> Task:
    """Returns the adjoint solve's task. Its tolerance is relative, since a gradient has another scale than b.

    A converged solve's step limit is raised: what sufficed from a good x0, or for a simple b, may not for a gradient.
    """
    size = float(torch.linalg.vector_norm(b.detach().double())) if task.atol else 0
    rtol = max(task.rtol, min(task.atol / size, _USUAL_RTOL) if size else _USUAL_RTOL * bool(task.atol))
    steps = task.most_steps if info else max(task.most_steps, _STEPS_EACH_ROW * len(b))
    return task._replace(rtol=rtol, atol=0.0, most_steps=steps, leeway=1, callback=None, watched="cycle")


def _columns(vectors: Tensor) -> Tensor:
    return vectors if vectors.dim() == 2 else vectors[:, None]


def _each_system(function: Callable[..., np.ndarray], *given: Tensor) -> Tensor:
    """Calls `function` for each system, with that column of every tensor in NumPy. Stacks the results in float64."""
    columns = zip(*(_columns(each).double().numpy(force=True).T for each in given), strict=True)
    found = np.stack([function(*each) for each in columns], axis=1)
    return torch.tensor(found, device=given[0].device).reshape(given[0].shape)


def _solve_adjoint(adjoint: AdjointSystem, grad: Tensor, solution: _Solution) -> tuple[Tensor, Tensor | None]:
    """Returns the adjoint solution y, and the part r of `grad` that has no solution, or None if there is none."""
    # This step limit is ample for a system like the forward one, or for a mesh. A system without a solution would use
    # up any number of steps.
    ample = 100 + 5 * solution.steps + 20 * math.isqrt(len(grad))
    y, info = adjoint.first_try(grad, math.inf if solution.info else ample)
    if not info or not grad.isfinite().all():
        return (y * torch.nan if info else y).to(grad.dtype), None
    if solution.info:
        raise RuntimeError(
            f"{adjoint.task.method.name} did not converge, and ended with info {info} on the adjoint system too, so "
            "the gradient is unknown: raise maxiter or rtol, or pass a preconditioner"
        )
    r = _each_system(adjoint.unreachable, grad)
    y = _each_system(lambda whole, part: adjoint.solution(whole - part, float(np.linalg.norm(whole))), grad, r)
    return y.to(grad.dtype), r if r.any() else None


def _null_space_terms(solution: _Solution, adjoint: AdjointSystem, r: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What a singular system adds to A's gradient: M^T r, z and the diagonal."""
    x, start = solution.x, solution.start
    forward = AdjointSystem(adjoint.transposed, adjoint.task, x)
    moved = x.double() if start is None else x.double() - start.reshape(x.shape)
    rest = _each_system(forward.unpreconditioned, moved)
    z = _each_system(lambda each: forward.solution(each - forward.unreachable(each), float(np.linalg.norm(each))), rest)
    diagonal = r.new_zeros(len(r))
    if solution.task.preconditioner == "jacobi":
        diagonal -= _columns(r * moved).sum(1) / r.new_tensor(adjoint.diagonal)
    return _each_system(adjoint.preconditioned, r).to(x.dtype), z.to(x.dtype), diagonal.to(x.dtype)


def _probed(A: Any, like: Tensor) -> Tensor:
    with torch.no_grad(), torch.autocast(like.device.type, enabled=False):
        return (A @ probe(like, len(like))).clone()


def _is_unchanged(A: Any, probed: Tensor) -> bool:
    change, size = (each.double().norm() for each in (_probed(A, probed) - probed, probed))
    return not change > _SAME_WITHIN * torch.finfo(probed.dtype).eps * size


class _Solved(torch.autograd.Function):
    """Attaches a finished solution to autograd's graph, as a function of b, the matrix's values and the shift.

    Whatever an operator depends on gets its gradient through `image`, which is the operator times the constant x.
    """

    @staticmethod
    def forward(
        ctx: Any, b: Tensor, values: Tensor | None, shift: Tensor | None, image: Tensor | None, solution: _Solution
    ) -> Tensor:
        ctx.save_for_backward(x := solution.x.detach(), values, shift)
        ctx.solution, ctx.options, ctx.b_shape = solution, current_options(), b.shape
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, values, shift), (A, task, _, steps, info, _, probed) = ctx.saved_tensors, ctx.solution
        _, needs_values, needs_shift, needs_image, _ = ctx.needs_input_grad
        with using(ctx.options), torch.autocast(x.device.type, enabled=False):
            with torch.no_grad():
                if probed is not None and not _is_unchanged(A, probed):
                    raise RuntimeError(
                        "the operator A has changed since the solve, so the gradient is unknown: "
                        "bind what it uses when you make it, and edit none of that in place"
                    )
                y, r = _solve_adjoint(adjoint := AdjointSystem(A, task, x.detach()), grad.detach(), ctx.solution)
            if r is not None and torch.is_grad_enabled():
                raise RuntimeError(
                    "A is singular and the loss depends on its null space, so there are no second derivatives: "
                    "leave create_graph off, or make the loss independent of it, as by subtracting the mean of x"
                )
            if needs_image and (r is not None or torch.is_grad_enabled()):
                raise RuntimeError(
                    "what an operator depends on has only first derivatives, and none if the loss depends on its "
                    "null space: pass one matrix as A"
                )
            if r is not None and needs_values and isinstance(task.operator, StoredVCycle):
                raise RuntimeError(
                    'A is singular and the loss depends on its null space, where M="amg" picks the solution by A\'s '
                    "values: make the loss independent of it, or keep one multigrid as M"
                )
            y = _Solved.apply(grad, values, shift, None, _Solution(adjoint.transposed, adjoint.task, y, steps))
            if not (needs_values or needs_shift or needs_image):
                return y.reshape(ctx.b_shape), None, None, None, None
            if info and grad.isfinite().all():
                raise RuntimeError(
                    f"{task.method.name} ended with info {info}, so x is no solution and the matrix's gradient is "
                    "unknown: raise maxiter or rtol, or pass a preconditioner"
                )
            left, right, of_values, of_shift = -_columns(y), _columns(x), None, None
            if r is not None:
                null, z, diagonal = _null_space_terms(ctx.solution, adjoint, r)
                left, right = torch.column_stack([left, null]), torch.column_stack([right, z])
            if needs_values:
                of_values = calls.sddmm(A, left, right).to(values.device)
            if needs_values and r is not None:
                rows, cols, _ = A.to_edges()
                of_values = of_values + diagonal.to(values.device)[rows] * (rows == cols)
            if needs_shift:
                of_shift = (-(left * right).sum() - (0 if r is None else diagonal.sum())).to(shift.device)
        return y.reshape(ctx.b_shape), of_values, of_shift, -y if needs_image else None, None


def solve(A: System, b: Tensor, x0: Any, task: Task, fixed: Fixed | None) -> tuple[Tensor, int]:
    learned = getattr(A, "_learned", None)
    inputs = [b, None if learned is None else learned.now(), task.shift_tensor, None]
    if is_transformed():
        raise RuntimeError("torch.func, vmap and forward mode cannot transform a solve: use torch.autograd.grad")
    start = x0.detach() if isinstance(x0, Tensor) else None
    with torch.no_grad(), torch.autocast(b.device.type, enabled=False):
        systems = Systems(A._constant(), b.detach(), task)
        x, info = attempts(systems, x0 if start is None else start, fixed)
    if not isinstance(A, SparseMatrix) and torch.is_grad_enabled():
        with torch.autocast(b.device.type, enabled=False):
            inputs[-1], A = A @ x.clone(), systems.A
    if not (torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in inputs)):
        return x, info
    solution = _Solution(
        A, _backward_task(systems.task, b, info), x, systems.steps, info, None if start is None else start.clone()
    )
    if not getattr(A, "has_steps", True):
        solution = solution._replace(probed=_probed(A, x))
    return _Solved.apply(*inputs, solution), info
