"""The backward pass of SpMM's maximum or minimum. The forward pass also gives 1 / the number of entries that tie."""

import math
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.integrations.torch.declared import gradients_like
from autotune_lib.integrations.torch.entries import ids_of
from autotune_lib.integrations.torch.operator import operator

_CHUNK_NUMBERS = 2**24


def by_heads(values: Tensor | None, *dense: Tensor) -> list[Any]:
    """Reshapes the arrays to have an axis of heads. Heads that share their weights become one wide head."""
    heads = 1 if values is None else math.prod(values.shape[1:])
    shaped = (each.reshape(each.shape[0], heads, math.prod(each.shape[1:]) // heads) for each in dense)
    return [None if values is None else values.reshape(values.shape[0], heads), *shaped]


@operator(
    "Tensor grad, Tensor x, Tensor? values, str reduce, Tensor y, Tensor shares, bool of_values", gradients_like(2), 2
)
def extremes_backward(
    matrix: MatrixRef, grad: Tensor, x: Tensor, values: Tensor | None, *others: Any
) -> tuple[Tensor, Tensor]:
    """Returns the gradients of `x` and `values`. The latter is left uninitialised unless `of_values` is set."""
    reduce, y, shares, of_values = others
    x_grad = matrix.T.run("extremes_backward", (x, values, y, shares, grad, None), (), reduce)
    values_grad = grad.new_empty(0) if values is None else values.new_empty(values.shape)
    if values is not None and of_values:
        (rows, columns), (factors, x, y, flows) = ids_of(matrix, x), by_heads(values, x, y, grad * shares)
        step, sums = max(1, _CHUNK_NUMBERS // math.prod(x.shape[1:])), values_grad.view(factors.shape)
        for part in (slice(first, first + step) for first in range(0, len(rows), step)):
            sources = x[columns[part]].to(flows.dtype)
            wins = (factors[part, :, None] * sources).to(x.dtype) == y[rows[part]]
            sums[part] = torch.where(wins, flows[rows[part]] * sources, 0).sum(dim=2)
    return x_grad, values_grad
