"""The operators' backward passes. They are made of the same operators, so they run on tuned kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import find
from autotune_lib.integrations import torch_ops as ops
from autotune_lib.integrations.torch_ops import FIELDS, Handle
from autotune_lib.ops.spmm import EXTREMES
from autotune_lib.selection.options import current_options, using

Gradients = tuple[Tensor | None, ...]
Wanted = Sequence[bool]  # for each operand, whether it needs its gradient


def _summed(matrix: Handle, x: Tensor, values: Tensor | None) -> Tensor:
    return ops.spmm(*matrix, x, values, "sum")


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [each.to(torch.promote_types(each.dtype, torch.float32)) for each in tensors]


def _spmm(matrix: Handle, wanted: Wanted, grad: Tensor, y: Any, x: Any, values: Any, reduce: str) -> Gradients:
    if reduce in EXTREMES:
        x_grad, values_grad = ops.extreme_backward(*matrix, grad, x, values, y)
        return x_grad, None if values is None else values_grad, None
    if reduce == "mean" and values is None:
        return ops.mean_backward(*matrix, grad), None, None
    grad, values_grad = ops.per_entry(*matrix, grad) if reduce == "mean" else grad, None
    if wanted[1]:
        features = [math.prod(x.shape[1:])] if values.dim() == 1 else x.shape[1:]
        pair = [each.reshape(each.shape[0], *features).to(values.dtype) for each in (grad, x)]
        values_grad = ops.sddmm(*matrix, *pair)
    return _summed(matrix.T, grad, values) if wanted[0] else None, values_grad, None


def _for_spmm(y: Tensor, x: Tensor, values: Tensor | None, reduce: str) -> tuple[Any, ...]:
    return y if reduce in EXTREMES else None, x if reduce in EXTREMES or values is not None else None, values, reduce


def _sddmm(matrix: Handle, wanted: Wanted, grad: Tensor, q: Tensor, k: Tensor) -> Gradients:
    return _summed(matrix, k, grad) if wanted[0] else None, _summed(matrix.T, q, grad) if wanted[1] else None


def _through_softmax(matrix: Handle, weights: Tensor, grad: Tensor) -> Tensor:
    return weights * (grad - ops.row_totals(*matrix, weights * grad))


def _softmax(matrix: Handle, wanted: Wanted, grad: Tensor, weights: Tensor) -> Gradients:
    return (_through_softmax(matrix, *_widened(weights, grad)).to(grad.dtype),)


def _attention(matrix: Handle, wanted: Wanted, grad: Tensor, *inputs: Any) -> Gradients:
    """The weights are worked out again, in float32 or more, so that the forward pass keeps nothing for each entry."""
    (q, k, v, wide_grad), (scale, bias) = _widened(*inputs[:3], grad), inputs[3:]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = scale * ops.sddmm(*matrix, q, k)
    weights = ops.softmax(*matrix, scores if bias is None else scores + bias)
    v_grad = _summed(matrix.T, wide_grad, weights) if wanted[2] else None
    scores_grad = _through_softmax(matrix, weights, ops.sddmm(*matrix, wide_grad, v))
    found = (*_sddmm(matrix, wanted, scale * scores_grad, q, k), v_grad, None, None if bias is None else scores_grad)
    return tuple(None if each is None else each.to(grad.dtype) for each in found)


def _no_second_derivative(*_: Any) -> Gradients:
    raise NotImplementedError('reduce="max" or "min" has no second derivative')


def _register(op: Any, backward: Callable[..., Gradients], keeps: Callable[..., Sequence[Any]] = lambda *_: ()) -> None:
    """`keeps` takes the result and the operands, and gives what `backward` needs of them."""

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        kept = (*inputs[:FIELDS], *keeps(output, *inputs[FIELDS:]))
        ctx.save_for_backward(*(each for each in kept if isinstance(each, Tensor)))
        ctx.others = {place: each for place, each in enumerate(kept) if not isinstance(each, Tensor)}
        # The backward pass may run on another thread, and after the caller has dropped the matrix.
        ctx.options, ctx.matrix = current_options(), find(inputs[0]) if type(inputs[0]) is int else None

    def run(ctx: Any, *grads: Tensor) -> Gradients:
        kept = list(ctx.saved_tensors)
        for place, each in ctx.others.items():
            kept.insert(place, each)
        with using(ctx.options):
            found = backward(Handle(*kept[:FIELDS]), ctx.needs_input_grad[FIELDS:], *grads, *kept[FIELDS:])
        return *[None] * FIELDS, *found

    op.differentiate(set_up, run)


def register() -> None:
    _register(ops.spmv, lambda matrix, _, grad: (ops.spmv(*matrix.T, grad),))
    _register(ops.spmm, _spmm, _for_spmm)
    _register(ops.sddmm, _sddmm, lambda _, *operands: operands)
    _register(ops.softmax, _softmax, lambda weights, _: (weights,))
    _register(ops.attention, _attention, lambda _, *operands: operands)
    _register(ops.mean_backward, lambda matrix, _, grad: (ops.spmm(*matrix, grad, None, "mean"),))
    _register(ops.extreme_backward, _no_second_derivative)
    for op in (ops.row_totals, ops.per_entry):  # each is its own adjoint
        _register(op, lambda matrix, _, grad, op=op: (op(*matrix, grad),))
