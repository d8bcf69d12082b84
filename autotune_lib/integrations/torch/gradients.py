"""The gradients that no list of adjoints can declare, and the second derivatives of the fused backward passes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations.torch import ops, unfused
from autotune_lib.integrations.torch.declared import by_backward_operator
from autotune_lib.integrations.torch.extremes import extremes_backward
from autotune_lib.integrations.torch.handles import Matrix
from autotune_lib.integrations.torch.operator import Gradients, Wanted, all_operands
from autotune_lib.integrations.torch.unfused import widened
from autotune_lib.ops.attend import widest_head
from autotune_lib.ops.spmm import EXTREMES


def _spmm(matrix: Matrix, wanted: Wanted, grad: Tensor, x: Any, values: Any, reduce: str) -> Gradients:
    if reduce in EXTREMES:  # only a program that was traced without gradients has not counted the ties
        found = ops.extremes(matrix, x, values, reduce)
        return _extremes(matrix, wanted, grad, None, x, values, reduce, *found)
    if reduce == "mean" and values is None:
        return ops.mean_backward(matrix, grad), None, None
    grad, values_grad = ops.per_entry(matrix, grad) if reduce == "mean" else grad, None
    if wanted[1]:
        features = [math.prod(x.shape[1:])] if values.dim() == 1 else x.shape[1:]
        pair = [each.reshape(each.shape[0], *features).to(values.dtype) for each in (grad, x)]
        values_grad = ops.sddmm(matrix, *pair)
    return ops.spmm(matrix.T, grad, values, "sum") if wanted[0] else None, values_grad, None


def _for_spmm(y: Tensor, x: Tensor, values: Tensor | None, reduce: str) -> tuple[Any, ...]:
    return x if reduce in EXTREMES or (values is not None and values.requires_grad) else None, values, reduce


def _softmax(matrix: Matrix, wanted: Wanted, grad: Tensor, weights: Tensor) -> Gradients:
    weights, wide = widened(weights, grad)
    return ((weights * (wide - ops.row_totals(matrix, weights * wide))).to(grad.dtype),)


def _extremes(matrix: Matrix, wanted: Wanted, grad: Any, _: Any, x: Tensor, values: Any, *others: Any) -> Gradients:
    if grad is None:
        return None, None, None
    of_values = values is not None and wanted[1]
    x_grad, values_grad = extremes_backward(matrix, grad, x, values, *others, of_values)
    return x_grad, values_grad if of_values else None, None


def _attention(matrix: Matrix, wanted: Wanted, grad: Tensor, *inputs: Any) -> Gradients:
    q, k, v, bias, scale = inputs
    operands = (v, q, k, None, bias, None, None, q.shape[-1] ** -0.5 if scale is None else scale, 0.0, "dot")
    if fits_the_kernels(q, v):
        found = by_backward_operator(ops.attend_backward, matrix, wanted, grad, *operands)
    else:
        found = _pulled_back(partial(unfused.attend, matrix), operands, grad)
    return found[1], found[2], found[0], found[4], None


def fits_the_kernels(*tensors: Tensor) -> bool:
    widest = widest_head("float64" if tensors[0].dtype == torch.float64 else "float32")
    return all(each.dim() < 2 or each.shape[-1] <= widest for each in tensors)


def _pulled_back(function: Callable[..., Any], operands: Sequence[Any], grads: Any) -> Gradients:
    places = [place for place, each in enumerate(operands) if isinstance(each, Tensor) and each.is_floating_point()]

    def of_tensors(*tensors: Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        return function(*(given.get(place, each) for place, each in enumerate(operands)))

    found = torch.func.vjp(of_tensors, *(operands[place] for place in places))[1](grads)
    return tuple(map(dict(zip(places, found, strict=True)).get, range(len(operands))))


def _second(forward: Callable[..., Tensor], count: int, matrix: Matrix, wanted: Wanted, *inputs: Any) -> Gradients:
    """Differentiates a fused backward operator with `count` results, by way of its unfused forward pass."""
    grads, operands = inputs[:count], inputs[count:]
    places = [place for place in range(count) if operands[1 + place] is not None]

    def backward(grad: Tensor, *others: Any) -> list[Any]:
        found = _pulled_back(partial(forward, matrix), others, grad)
        return [found[place] for place in places]

    return _pulled_back(backward, operands, [grads[place] for place in places])


def register() -> None:
    ops.spmm.differentiate(_spmm, _for_spmm)
    ops.softmax.differentiate(_softmax, lambda weights, _: (weights,))
    ops.attention.differentiate(_attention, all_operands)
    ops.mean_backward.differentiate(lambda matrix, _, grad: (ops.spmm(matrix, grad, None, "mean"),))
    ops.entries.differentiate(lambda *_: (None,))
    ops.extremes.differentiate(_extremes, lambda results, *operands: (*operands, *results), last_is_constant=True)
    extremes_backward.differentiate(partial(_second, unfused.extremes, 2), all_operands)
    ops.attend_backward.differentiate(partial(_second, unfused.attend, 6), all_operands)
    ops.gine_backward.differentiate(partial(_second, unfused.gine, 2), all_operands)
    for op in (ops.row_totals, ops.per_entry):  # each is its own adjoint
        op.differentiate(lambda matrix, _, grad, op=op: (op(matrix, grad),))
