"""The operations as torch custom operators. Each takes the fields of a `Handle`, and then its operands.

An operator keeps no tensor that it has allocated, because torch.compile's CUDA graphs refuse that.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import find
from autotune_lib.integrations.torch_entries import entries_of, row_lengths, value_dtype
from autotune_lib.integrations.torch_operator import Operator
from autotune_lib.selection.options import current_options, using

_CHUNK_NUMBERS = 2**24


class Handle(NamedTuple):
    """A matrix as an operator takes it, in tensors and numbers."""

    key: int
    is_transposed: bool
    rows: int
    cols: int
    nnz: int
    ticket: Tensor | None  # from `hold`

    @property
    def T(self) -> "Handle":
        return Handle(self.key, not self.is_transposed, self.cols, self.rows, self.nnz, self.ticket)


FIELDS = len(Handle._fields)
_HANDLE = "SymInt key, bool is_transposed, SymInt rows, SymInt cols, SymInt nnz, Tensor? ticket"


@torch.library.custom_op("autotune::hold", mutates_args=())
def hold(key: int, like: Tensor) -> Tensor:
    """A compiled backward pass keeps only tensors. This one keeps the matrix and the forward call's options."""
    ticket = like.new_empty(1, dtype=torch.uint8)
    ticket.untyped_storage().autotune_call = find(key), current_options()
    return ticket


hold.register_fake(lambda key, like: like.new_empty(1, dtype=torch.uint8))


def _options_of(matrix: Handle) -> AbstractContextManager[None]:
    held = None if matrix.ticket is None else getattr(matrix.ticket.untyped_storage(), "autotune_call", None)
    is_strict = torch.are_deterministic_algorithms_enabled()
    if not (held or is_strict):
        return nullcontext()
    options = held[1] if held else current_options()
    return using(options._replace(deterministic=True) if is_strict else options)


def _operator(operands: str, results: str = "Tensor") -> Any:
    """Makes an operator of a function of a Handle and these operands."""

    def make(function: Any) -> Operator:
        def run(*inputs: Any) -> Any:
            with _options_of(matrix := Handle(*inputs[:FIELDS])):
                return function(matrix, *inputs[FIELDS:])

        return Operator(function.__name__, run, f"({_HANDLE}, {operands}) -> {results}")

    return make


def _planner(matrix: Handle) -> Any:
    return find(matrix.key).planner(matrix.is_transposed)


@_operator("Tensor x")
def spmv(matrix: Handle, x: Tensor) -> Tensor:
    return _planner(matrix).plan("spmv", x)(x)


@_operator("Tensor x, Tensor? values, str reduce")
def spmm(matrix: Handle, x: Tensor, values: Tensor | None, reduce: str) -> Tensor:
    is_plain = values is None and reduce in ("sum", "sum" if matrix.is_transposed else "mean")
    if is_plain and (edges := find(matrix.key).edges_for(x, reduce == "mean", matrix.is_transposed)):
        return edges.spmm(x, reduce == "mean", matrix.is_transposed)
    return _planner(matrix).plan("spmm", x, values, reduce=reduce)(x, values)


@_operator("Tensor q, Tensor k")
def sddmm(matrix: Handle, q: Tensor, k: Tensor) -> Tensor:
    return _planner(matrix).plan("sddmm", q, k)(q, k)


@_operator("Tensor scores")
def softmax(matrix: Handle, scores: Tensor) -> Tensor:
    return _planner(matrix).plan("softmax", scores, None)(scores)


@_operator("Tensor q, Tensor k, Tensor v, float? scale, Tensor? bias")
def attention(matrix: Handle, q: Tensor, k: Tensor, v: Tensor, scale: float | None, bias: Tensor | None) -> Tensor:
    return _planner(matrix).plan("attention", q, k, v, bias)(q, k, v, scale, bias)


@_operator("Tensor numbers")
def row_totals(matrix: Handle, numbers: Tensor) -> Tensor:
    """For each entry, the sum of its row's numbers."""
    planner, ones = _planner(matrix), numbers.new_ones((matrix.cols, *numbers.shape[1:], 1))
    totals = planner.plan("spmm", ones, numbers)(ones, numbers)
    return planner.plan("sddmm", totals, ones)(totals, ones)


@_operator("Tensor dense")
def per_entry(matrix: Handle, dense: Tensor) -> Tensor:
    """Each row divided by its number of entries."""
    return _per_entry(matrix, dense)


def _per_entry(matrix: Handle, dense: Tensor) -> Tensor:
    divisors = row_lengths(_planner(matrix), dense).clamp(min=1).to(torch.promote_types(dense.dtype, torch.float32))
    return (dense / divisors.view(-1, *[1] * (dense.dim() - 1))).to(dense.dtype).contiguous()


@_operator("Tensor grad")
def mean_backward(matrix: Handle, grad: Tensor) -> Tensor:
    """The gradient of x, with the stored values. Unsorted edges take it in one launch."""
    if not matrix.is_transposed and (edges := find(matrix.key).edges_for(grad, is_mean=True, is_transposed=True)):
        return edges.spmm(grad, is_mean=True, transposed=True)
    shares = _per_entry(matrix, grad)
    return _planner(matrix.T).plan("spmm", shares, None)(shares, None)


@_operator("Tensor grad, Tensor x, Tensor? values, Tensor y", "(Tensor, Tensor)")
def extreme_backward(
    matrix: Handle, grad: Tensor, x: Tensor, values: Tensor | None, y: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the values. Entries that tie for a maximum or minimum share its gradient."""
    planner, nnz, kind = _planner(matrix), matrix.nnz, torch.promote_types(x.dtype, torch.float32)
    rows, columns, weights = entries_of(planner, x, value_dtype(planner, x) if values is None else None)
    weights = weights if values is None else values
    heads, features = weights.shape[1] if weights.dim() > 1 else 1, math.prod(x.shape[1:])
    dense, extremes, grad = (each.reshape(len(each), heads, features // heads) for each in (x, y, grad))
    factors = weights.reshape(nnz, heads, 1).to(kind)

    def winners() -> Iterator[tuple[slice, Tensor]]:
        step = max(1, _CHUNK_NUMBERS // features)
        for part in (slice(first, first + step) for first in range(0, nnz, step)):
            yield part, ((factors[part] * dense[columns[part]]).to(x.dtype) == extremes[rows[part]]).to(kind)

    # Atomic sums in float32 would flush subnormal gradients to zero.
    ties, x_grad = extremes.new_zeros(extremes.shape, dtype=kind), dense.new_zeros(dense.shape, dtype=torch.float64)
    values_grad = factors.new_empty((nnz, heads))
    for part, wins in winners():
        ties.index_add_(0, rows[part], wins)
    shares = grad / ties.clamp(min=1)
    for part, wins in winners():
        flowing = shares[rows[part]]
        terms = torch.where(wins > 0, flowing * factors[part], 0).double()
        if x.is_cuda and current_options().deterministic:
            x_grad.index_put_((columns[part],), terms, accumulate=True)
        else:
            x_grad.index_add_(0, columns[part], terms)
        if values is not None:
            values_grad[part] = torch.where(wins > 0, flowing * dense[columns[part]], 0).sum(dim=2)
    values_grad = x.new_empty(0) if values is None else values_grad.to(values.dtype).view(values.shape)
    return x_grad.to(x.dtype).view(x.shape), values_grad


def _wide_spmm(dimensions: Sequence[int | None], *inputs: Any) -> tuple[Tensor, int] | None:
    """A batch of dense operands that share their values is one wide operand."""
    (x, values, reduce), (batch, values_batch) = inputs[FIELDS:], dimensions[FIELDS : FIELDS + 2]
    is_shared = values is None or (values_batch is None and values.dim() == 1)
    if batch is None or not is_shared or x.dim() not in (3, 4):
        return None
    x = x.movedim(batch, 1)
    return spmm(*inputs[:FIELDS], x.flatten(1), values, reduce).unflatten(1, x.shape[1:]), 1


def _give_shape(operator: Operator, result: Any) -> None:
    operator.registered.register_fake(lambda *inputs: result(Handle(*inputs[:FIELDS]), *inputs[FIELDS:]))


spmm.batched = _wide_spmm
for _gathering in (spmv, spmm):
    _give_shape(_gathering, lambda matrix, x, *_: x.new_empty((matrix.rows, *x.shape[1:])))
for _same_shape in (softmax, row_totals, per_entry):
    _give_shape(_same_shape, lambda matrix, tensor: tensor.new_empty(tensor.shape))
_give_shape(mean_backward, lambda matrix, grad: grad.new_empty((matrix.cols, *grad.shape[1:])))
_give_shape(sddmm, lambda matrix, q, k: q.new_empty((matrix.nnz, *q.shape[1:-1])))
_give_shape(attention, lambda matrix, q, k, v, *_: v.new_empty((matrix.rows, *v.shape[1:])))
_give_shape(
    extreme_backward,
    lambda matrix, grad, x, values, y: (
        x.new_empty(x.shape),
        x.new_empty(0) if values is None else values.new_empty(values.shape),
    ),
)
