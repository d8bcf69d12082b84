"""The operators' backward passes. They are made of operators, so they run on tuned kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import find
from autotune_lib.integrations.torch import fused, ops, unfused
from autotune_lib.integrations.torch.handles import FIELDS, Handle
from autotune_lib.integrations.torch.unfused import widened
from autotune_lib.ops.attend import widest_head
from autotune_lib.ops.spmm import EXTREMES
from autotune_lib.selection.options import current_options, using

Gradients = tuple[Tensor | None, ...]
Wanted = Sequence[bool]  # for each operand, whether it needs its gradient


def _summed(matrix: Handle, x: Tensor, values: Tensor | None) -> Tensor:
    return ops.spmm(*matrix, x, values, "sum")


def _spmm(matrix: Handle, wanted: Wanted, grad: Tensor, x: Any, values: Any, reduce: str) -> Gradients:
    if reduce in EXTREMES:  # only a program that was traced without gradients has not counted the ties
        found = fused.extremes(*matrix, x, values, reduce)
        return _extremes(matrix, wanted, grad, None, x, values, reduce, *found)
    if reduce == "mean" and values is None:
        return ops.mean_backward(*matrix, grad), None, None
    grad, values_grad = ops.per_entry(*matrix, grad) if reduce == "mean" else grad, None
    if wanted[1]:
        features = [math.prod(x.shape[1:])] if values.dim() == 1 else x.shape[1:]
        pair = [each.reshape(each.shape[0], *features).to(values.dtype) for each in (grad, x)]
        values_grad = ops.sddmm(*matrix, *pair)
    return _summed(matrix.T, grad, values) if wanted[0] else None, values_grad, None


def _for_spmm(y: Tensor, x: Tensor, values: Tensor | None, reduce: str) -> tuple[Any, ...]:
    return x if reduce in EXTREMES or (values is not None and values.requires_grad) else None, values, reduce


def _sddmm(matrix: Handle, wanted: Wanted, grad: Tensor, q: Tensor, k: Tensor) -> Gradients:
    return _summed(matrix, k, grad) if wanted[0] else None, _summed(matrix.T, q, grad) if wanted[1] else None


def _through_softmax(matrix: Handle, weights: Tensor, grad: Tensor) -> Tensor:
    return weights * (grad - ops.row_totals(*matrix, weights * grad))


def _softmax(matrix: Handle, wanted: Wanted, grad: Tensor, weights: Tensor) -> Gradients:
    return (_through_softmax(matrix, *widened(weights, grad)).to(grad.dtype),)


def _present(gradients: Sequence[Tensor], operands: Sequence[Any]) -> Gradients:
    """One for each of the operands."""
    found = (None if each is None else gradient for gradient, each in zip(gradients, operands, strict=False))
    return *found, *[None] * (len(operands) - len(gradients))


def _fused(backward: Any, matrix: Handle, wanted: Wanted, grad: Tensor, *operands: Any) -> Gradients:
    return _present(backward(*matrix, grad, *operands), operands)


def _extremes(matrix: Handle, wanted: Wanted, grad: Any, _: Any, x: Tensor, values: Any, *others: Any) -> Gradients:
    if grad is None:
        return None, None, None
    of_values = values is not None and wanted[1]
    x_grad, values_grad = fused.extremes_backward(*matrix, grad, x, values, *others, of_values)
    return x_grad, values_grad if of_values else None, None


def _attention(matrix: Handle, wanted: Wanted, grad: Tensor, *inputs: Any) -> Gradients:
    q, k, v, scale, bias = inputs
    operands = (v, q, k, None, bias, None, None, "dot", q.shape[-1] ** -0.5 if scale is None else scale, 0.0)
    if fits_the_kernels(q, v):
        found = _fused(fused.attend_backward, matrix, wanted, grad, *operands)
    else:
        found = _pulled_back(partial(unfused.attend, matrix), operands, grad)
    return found[1], found[2], found[0], None, found[4]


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


def _second(forward: Callable[..., Tensor], count: int, matrix: Handle, wanted: Wanted, *inputs: Any) -> Gradients:
    """Of a fused backward operator with `count` results, by way of its unfused forward pass."""
    grads, operands = inputs[:count], inputs[count:]
    places = [place for place in range(count) if operands[1 + place] is not None]

    def backward(grad: Tensor, *others: Any) -> list[Any]:
        found = _pulled_back(partial(forward, matrix), others, grad)
        return [found[place] for place in places]

    return _pulled_back(backward, operands, [grads[place] for place in places])


def _operands(_: Any, *operands: Any) -> Sequence[Any]:
    return operands


def _register(op: Any, backward: Callable[..., Gradients], keeps: Callable[..., Sequence[Any]] = lambda *_: ()) -> None:
    """`keeps` takes the result and the operands, and gives what `backward` needs of them."""

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if op is fused.extremes:
            ctx.mark_non_differentiable(output[1]), ctx.set_materialize_grads(False)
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
    _register(ops.sddmm, _sddmm, _operands)
    _register(ops.softmax, _softmax, lambda weights, _: (weights,))
    _register(ops.attention, _attention, _operands)
    _register(ops.mean_backward, lambda matrix, _, grad: (ops.spmm(*matrix, grad, None, "mean"),))
    _register(ops.entries, lambda *_: (None,))
    _register(fused.extremes, _extremes, lambda results, *operands: (*operands, *results))
    _register(fused.attend, partial(_fused, fused.attend_backward), _operands)
    _register(fused.gine, partial(_fused, fused.gine_backward), _operands)
    _register(fused.extremes_backward, partial(_second, unfused.extremes, 2), _operands)
    _register(fused.attend_backward, partial(_second, unfused.attend, 6), _operands)
    _register(fused.gine_backward, partial(_second, unfused.gine, 2), _operands)
    for op in (ops.row_totals, ops.per_entry):  # each is its own adjoint
        _register(op, lambda matrix, _, grad, op=op: (op(*matrix, grad),))
