"""A solve's gradients. With y the solution of the transposed system for x's gradient, b's is y and A's is -y x^T."""

from typing import Any

import torch
from torch import Tensor

from autotune_lib.api import calls
from autotune_lib.api.solves import Fixed, Systems
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.integrations.torch_operator import is_transformed
from autotune_lib.runtime.solve_task import Task
from autotune_lib.selection.options import current_options, using

_USUAL_RTOL = 1e-5


def _constant_solve(A: SparseMatrix, b: Tensor, x0: Any, task: Task, fixed: Fixed | None) -> tuple[Tensor, int]:
    with torch.no_grad(), torch.autocast(b.device.type, enabled=False):
        return Systems(A._constant(), b.detach(), task).solve(x0.detach() if isinstance(x0, Tensor) else x0, fixed)


def _adjoint(task: Task, b: Tensor) -> Task:
    """Its tolerance is relative, since a gradient has another scale than b."""
    size = float(torch.linalg.vector_norm(b.detach().double())) if task.atol else 0
    rtol = max(task.rtol, min(task.atol / size, _USUAL_RTOL) if size else _USUAL_RTOL * bool(task.atol))
    precondition = task.precondition.T if task.precondition and not task.method.is_symmetric else task.precondition
    return task._replace(rtol=rtol, atol=0.0, precondition=precondition, callback=None, watched="cycle")


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, b: Tensor, values: Tensor | None, A: SparseMatrix, x0: Any, task: Task, fixed: Any, infos: list[int]
    ) -> Tensor:
        x, info = _constant_solve(A, b, x0, task, fixed)
        infos.append(info)
        ctx.save_for_backward(x, values)
        ctx.matrix, ctx.task, ctx.options, ctx.b_shape = A, _adjoint(task, b), current_options(), b.shape
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, values), A, task = ctx.saved_tensors, ctx.matrix, ctx.task
        with using(ctx.options), torch.autocast(x.device.type, enabled=False):
            y, info = solve(A if task.method.is_symmetric else A.T, grad, None, task, None)
            if info and grad.isfinite().all():
                raise RuntimeError(
                    f"{task.method.name} ended with info {info} on the adjoint system, so the gradient is unknown: "
                    "raise maxiter or rtol, or pass a preconditioner"
                )
            y = y * torch.nan if info else y
            of_values = None
            if ctx.needs_input_grad[1]:
                of_values = -calls.sddmm(A, y.reshape(len(x), -1), x.reshape(len(x), -1)).to(values.device)
        return y.reshape(ctx.b_shape), of_values, None, None, None, None, None


def solve(A: SparseMatrix, b: Tensor, x0: Any, task: Task, fixed: Fixed | None) -> tuple[Tensor, int]:
    values = None if A._learned is None else A._learned.now()
    if is_transformed():
        raise RuntimeError("torch.func, vmap and forward mode cannot transform a solve: use torch.autograd.grad")
    if not (torch.is_grad_enabled() and (b.requires_grad or (values is not None and values.requires_grad))):
        return _constant_solve(A, b, x0, task, fixed)
    infos: list[int] = []
    return _Solve.apply(b, values, A, x0, task, fixed, infos), infos[0]
