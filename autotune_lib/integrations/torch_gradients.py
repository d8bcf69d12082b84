"""The operators' backward passes. They are made of the same operators, so they run on tuned kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations import torch_ops as ops
from autotune_lib.integrations.handles import find
from autotune_lib.runtime.options import current_options, using

Gradients = tuple[Tensor | None, ...]


def _summed(key: int, like: Tensor, x: Tensor, values: Tensor | None, transposed: bool = False) -> Tensor:
    return ops.spmm(key, like.shape[0], transposed, x, values, "sum")


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [each.to(torch.promote_types(each.dtype, torch.float32)) for each in tensors]


def _spmm(
    wanted: Any, grad: Tensor, y: Any, key: int, rows: int, transposed: bool, x: Tensor, values: Any, reduce: str
) -> Gradients:
    x_grad = values_grad = None
    if reduce == "max":
        x_grad, values_grad = ops.max_backward(key, grad, x, values, y)
        return None, None, None, x_grad, None if values is None else values_grad, None
    grad = ops.per_entry(key, grad) if reduce == "mean" else grad
    if wanted[3]:
        x_grad = _summed(key, x, grad, values, not transposed)
    if values is not None and wanted[4]:
        pair = [each.flatten(1) if values.dim() == 1 else each for each in (grad, x)]
        values_grad = ops.sddmm(key, values.shape[0], *(pair[::-1] if transposed else pair))
    return None, None, None, x_grad, values_grad, None


def _sddmm(wanted: Any, grad: Tensor, result: None, key: int, nnz: int, q: Tensor, k: Tensor) -> Gradients:
    q_grad = _summed(key, q, k, grad) if wanted[2] else None
    return None, None, q_grad, _summed(key, k, q, grad, transposed=True) if wanted[3] else None


def _through_softmax(key: int, weights: Tensor, grad: Tensor) -> Tensor:
    return weights * (grad - ops.row_totals(key, weights * grad))


def _softmax(wanted: Any, grad: Tensor, weights: Tensor, key: int, scores: None) -> Gradients:
    return None, _through_softmax(key, *_widened(weights, grad)).to(grad.dtype)


def _attention(wanted: Any, grad: Tensor, result: None, key: int, nnz: int, *inputs: Any) -> Gradients:
    """The weights are worked out again, in float32 or more, so that the forward pass keeps nothing for each entry."""
    (q, k, v, wide_grad), (scale, bias) = _widened(*inputs[:3], grad), inputs[3:]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = scale * ops.sddmm(key, nnz, q, k)
    weights = ops.softmax(key, scores if bias is None else scores + bias)
    v_grad = _summed(key, v, wide_grad, weights, transposed=True) if wanted[4] else None
    scores_grad = _through_softmax(key, weights, ops.sddmm(key, nnz, wide_grad, v))
    q_grad, k_grad = _sddmm(wanted, scale * scores_grad, None, key, nnz, q, k)[2:]
    found = (q_grad, k_grad, v_grad, None, None if bias is None else scores_grad)
    return None, None, *(None if each is None else each.to(grad.dtype) for each in found)


def _register(op: Any, backward: Callable[..., Gradients], keeps: Callable[[Any, Tensor], tuple[Any, ...]]) -> None:
    """`keeps` gives the result and the inputs as `backward` needs them."""

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        kept = keeps(inputs, output)
        ctx.save_for_backward(*(each for each in kept if isinstance(each, Tensor)))
        ctx.others = {place: each for place, each in enumerate(kept) if not isinstance(each, Tensor)}
        # The backward pass may run on another thread, and after the caller has dropped the matrix.
        ctx.options, ctx.matrix = current_options(), find(inputs[0]) if isinstance(inputs[0], int) else None

    def run(ctx: Any, grad: Tensor) -> Gradients:
        kept = list(ctx.saved_tensors)
        for place, each in ctx.others.items():
            kept.insert(place, each)
        with using(ctx.options):
            return backward(ctx.needs_input_grad, grad, *kept)

    op.differentiate(set_up, run)


def register() -> None:
    _register(ops.spmm, _spmm, lambda inputs, y: (y if inputs[-1] == "max" else None, *inputs))
    _register(ops.sddmm, _sddmm, lambda inputs, _: (None, *inputs))
    _register(ops.softmax, _softmax, lambda inputs, weights: (weights, inputs[0], None))
    _register(ops.attention, _attention, lambda inputs, _: (None, *inputs))
    for op in (ops.row_totals, ops.per_entry):  # each is its own adjoint
        _register(op, lambda _, grad, key, op=op: (None, op(key, grad)), lambda inputs, _: inputs[:1])
