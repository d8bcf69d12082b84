"""The operations as torch custom operators. Each takes its matrix's key, and the size that its result needs."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from autotune_lib.integrations.handles import find
from autotune_lib.integrations.torch_operator import Operator
from autotune_lib.matrix.csr import inverse_of
from autotune_lib.runtime.options import current_options, using

_CHUNK_NUMBERS = 2**24
_ROW_STARTS = WeakKeyDictionary[Any, dict[torch.device, Tensor]]()
_ENTRIES = WeakKeyDictionary[Any, dict[torch.device, tuple[Tensor, Tensor, Tensor]]]()


def _run(op: str, matrix: Any, *inputs: Any, reduce: str = "sum", scale: float | None = None) -> Tensor:
    is_strict = torch.are_deterministic_algorithms_enabled()
    with using(current_options()._replace(deterministic=True)) if is_strict else nullcontext():
        plan = matrix._planner.plan(op, *inputs, reduce=reduce)
    if op == "attention":
        return plan(*inputs[:3], scale, inputs[3])
    return plan(inputs[0]) if op == "softmax" else plan(*inputs)


@Operator
def spmm(key: int, rows: int, transposed: bool, x: Tensor, values: Tensor | None, reduce: str) -> Tensor:
    return _run("spmm", find(key).T if transposed else find(key), x, values, reduce=reduce)


@Operator
def sddmm(key: int, nnz: int, q: Tensor, k: Tensor) -> Tensor:
    return _run("sddmm", find(key), q, k)


@Operator
def softmax(key: int, scores: Tensor) -> Tensor:
    return _run("softmax", find(key), scores, None)


@Operator
def attention(key: int, nnz: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, bias: Tensor | None) -> Tensor:
    return _run("attention", find(key), q, k, v, bias, scale=scale)


@Operator
def row_totals(key: int, numbers: Tensor) -> Tensor:
    """For each entry, the sum of its row's numbers."""
    matrix = find(key)
    ones = numbers.new_ones((matrix.shape[1], *numbers.shape[1:], 1))
    return _run("sddmm", matrix, _run("spmm", matrix, ones, numbers), ones)


@Operator
def per_entry(key: int, rows: Tensor) -> Tensor:
    """Each row divided by its number of entries."""
    known = _ROW_STARTS.setdefault(matrix := find(key), {})
    if rows.device not in known:
        known[rows.device] = torch.from_dlpack(matrix._planner.matrix.indptr).to(rows.device)
    lengths = known[rows.device].diff().clamp(min=1).view(-1, *[1] * (rows.dim() - 1))
    return (rows / lengths.to(torch.promote_types(rows.dtype, torch.float32))).to(rows.dtype).contiguous()


def _entries(matrix: Any, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and values, in the caller's order."""
    known = _ENTRIES.setdefault(matrix, {})
    if device not in known:
        host = matrix._planner.matrix.moved(np)
        order = slice(None) if host.order is None else inverse_of(host.order)
        arrays = (host.entry_rows(), host.indices.astype("int64"), host.values_as("float64"))
        rows, columns, values = (torch.tensor(array[order], device=device) for array in arrays)
        known[device] = rows, columns, values
    return known[device]


@Operator
def max_backward(key: int, grad: Tensor, x: Tensor, values: Tensor | None, y: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the values. Entries that tie for a maximum share its gradient."""
    rows, columns, stored = _entries(find(key), x.device)
    nnz = len(rows)
    kind, weights = torch.promote_types(x.dtype, torch.float32), stored.to(x.dtype) if values is None else values
    heads = weights.shape[1] if weights.dim() > 1 else 1
    shape = (heads, x.shape[1:].numel() // heads)
    dense, largest, grad = (each.reshape(len(each), *shape) for each in (x, y, grad))
    factors = weights.reshape(nnz, heads, 1).to(kind)

    def winners() -> Iterator[tuple[slice, Tensor]]:
        step = max(1, _CHUNK_NUMBERS // x.shape[1:].numel())
        for part in (slice(first, first + step) for first in range(0, nnz, step)):
            yield part, ((factors[part] * dense[columns[part]]).to(x.dtype) == largest[rows[part]]).to(kind)

    ties, x_grad = largest.new_zeros(largest.shape, dtype=kind), dense.new_zeros(dense.shape, dtype=kind)
    values_grad = factors.new_empty((nnz, heads))
    for part, wins in winners():
        ties.index_add_(0, rows[part], wins)
    shares = grad / ties.clamp(min=1)
    for part, wins in winners():
        flowing = torch.where(wins > 0, shares[rows[part]], 0)
        x_grad.index_add_(0, columns[part], flowing * factors[part])
        values_grad[part] = torch.where(wins > 0, flowing * dense[columns[part]], 0).sum(dim=2)
    values_grad = x.new_empty(0) if values is None else values_grad.to(x.dtype).view(values.shape)
    return x_grad.to(x.dtype).view(x.shape), values_grad


spmm.registered.register_fake(lambda key, rows, transposed, x, values, reduce: x.new_empty((rows, *x.shape[1:])))
sddmm.registered.register_fake(lambda key, nnz, q, k: q.new_empty((nnz, *q.shape[1:-1])))
attention.registered.register_fake(lambda key, nnz, q, k, v, scale, bias: v.new_empty((q.shape[0], *v.shape[1:])))
for _same_shape in (softmax, row_totals, per_entry):
    _same_shape.registered.register_fake(lambda key, tensor: tensor.new_empty(tensor.shape))
max_backward.registered.register_fake(
    lambda key, grad, x, values, y: (x.new_empty(x.shape), x.new_empty(0 if values is None else values.shape))
)
