"""The operations as torch custom operators, and the helpers of their backward passes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.integrations.torch.declared import backward_operator_of, operator_of
from autotune_lib.integrations.torch.entries import entries_of, row_lengths, value_dtype
from autotune_lib.integrations.torch.handles import FIELDS, Handle
from autotune_lib.integrations.torch.operator import operator

spmv, spmm, sddmm, attention = map(operator_of, ("spmv", "spmm", "sddmm", "attention"))
attend, gine, extremes = map(operator_of, ("attend", "gine", "extremes"))
attend_backward, gine_backward = map(backward_operator_of, ("attend", "gine"))


def _alike(matrix: Handle, tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


@operator("Tensor scores", _alike)
def softmax(matrix: MatrixRef, scores: Tensor) -> Tensor:
    """Runs softmax with no bias and a scale of 1. Only attention's composite uses those two operands."""
    return matrix.run("softmax", (scores, None, None), (1.0,))


@operator("Tensor numbers", _alike)
def row_totals(matrix: MatrixRef, numbers: Tensor) -> Tensor:
    """For each entry, the sum of its row's numbers."""
    ones = numbers.new_ones((matrix.cols, *numbers.shape[1:], 1))
    return matrix.run("sddmm", (matrix.run("spmm", (ones, numbers, None)), ones, None))


@operator("Tensor dense", _alike)
def per_entry(matrix: MatrixRef, dense: Tensor) -> Tensor:
    """Each row divided by its number of entries."""
    return _per_entry(matrix, dense)


def _per_entry(matrix: MatrixRef, dense: Tensor) -> Tensor:
    if (edges := matrix.stored.grouped()) and edges.memory.device == dense.device:
        divisors = edges.divisors(matrix.is_transposed)
    else:
        divisors = row_lengths(matrix.state, dense).clamp(min=1).to(torch.promote_types(dense.dtype, torch.float32))
    return (dense / divisors.view(-1, *[1] * (dense.dim() - 1))).to(dense.dtype).contiguous()


@operator("Tensor grad", lambda matrix, grad: grad.new_empty((matrix.cols, *grad.shape[1:])))
def mean_backward(matrix: MatrixRef, grad: Tensor) -> Tensor:
    """Returns the gradient of x for a mean SpMM that uses the matrix's stored values."""
    return matrix.T.run("spmm", (_per_entry(matrix, grad), None, None))


def _like_entries(matrix: Handle, like: Tensor) -> tuple[Tensor, ...]:
    kinds = (torch.int64, torch.int64, torch.promote_types(like.dtype, torch.float32))
    return tuple(like.new_empty(matrix.nnz, dtype=kind) for kind in kinds)


@operator("Tensor like", _like_entries, 3)
def entries(matrix: MatrixRef, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns, and the stored values as SpMM with `like` reads them, in the type of its sums."""
    rows, columns, values = entries_of(matrix.state, like, value_dtype(matrix.state, like))
    return rows, columns, values.to(torch.promote_types(like.dtype, torch.float32))


def _wide_spmm(dimensions: Sequence[int | None], *inputs: Any) -> tuple[Tensor, int] | None:
    """The vmap rule of SpMM: a batch of dense operands that share their values runs as one wide operand."""
    (x, values, reduce), (batch, values_batch) = inputs[FIELDS:], dimensions[FIELDS : FIELDS + 2]
    is_shared = values is None or (values_batch is None and values.dim() == 1)
    if batch is None or not is_shared or x.dim() not in (3, 4):
        return None
    x = x.movedim(batch, 1)
    return spmm(Handle(*inputs[:FIELDS]), x.flatten(1), values, reduce).unflatten(1, x.shape[1:]), 1


spmm.batched = _wide_spmm
