"""The operators with a fused backward pass, and those passes.

A backward operator takes the result's gradient and then the forward one's operands. It gives the gradients of the first
few of those, with an empty tensor for one that is absent.
"""

import math
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.integrations.torch.entries import entries_of
from autotune_lib.integrations.torch.handles import Handle
from autotune_lib.integrations.torch.operator import operator
from autotune_lib.integrations.torch.ops import gathered

_CHUNK_NUMBERS = 2**24
_ATTEND = (
    "Tensor v, Tensor q, Tensor? k, Tensor? att, Tensor? bias, Tensor? edges, Tensor? seed, "
    "str score, float factor, float dropout"
)


def _gradients_like(count: int) -> Any:
    def like(matrix: Handle, grad: Tensor, *operands: Any) -> tuple[Tensor, ...]:
        return tuple(grad.new_empty(0) if each is None else each.new_empty(each.shape) for each in operands[:count])

    return like


@operator(_ATTEND, gathered)
def attend(matrix: MatrixRef, *operands: Any) -> Tensor:
    return matrix.run("attend", (*operands[:7], None), operands[8:], operands[7])


@operator(f"Tensor grad, {_ATTEND}", _gradients_like(6), 6)
def attend_backward(matrix: MatrixRef, grad: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    arrays, bias, score, numbers = (*operands[:7], grad.contiguous()), operands[4], operands[7], operands[8:]
    q_grad, summaries = matrix.run("attend_backward_rows", (*arrays, None, None), numbers, score)
    found = matrix.T.run("attend_backward_columns", (*arrays, summaries, None, None, None, None), numbers, score)
    v_grad, k_grad, bias_grad, edges_grad = found
    k_grad, att_grad = (None, k_grad.sum(dim=0, dtype=grad.dtype)) if score == "gatv2" else (k_grad, None)
    if bias is not None and bias_grad.dim() > bias.dim():
        bias_grad = bias_grad.sum(dim=1, dtype=grad.dtype)
    found = (v_grad, q_grad, k_grad, att_grad, bias_grad, edges_grad)
    return tuple(grad.new_empty(0) if each is None else each for each in found)


@operator("Tensor x, Tensor edges", gathered)
def gine(matrix: MatrixRef, x: Tensor, edges: Tensor) -> Tensor:
    return matrix.run("gine", (x, edges, None))


@operator("Tensor grad, Tensor x, Tensor edges", _gradients_like(2), 2)
def gine_backward(matrix: MatrixRef, grad: Tensor, x: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    return matrix.T.run("gine_backward", (x, edges, grad, None, None))


def by_heads(values: Tensor | None, *dense: Tensor) -> list[Any]:
    """With an axis of heads in each. Heads that share their weights are one wide head."""
    heads = 1 if values is None else math.prod(values.shape[1:])
    shaped = (each.reshape(each.shape[0], heads, math.prod(each.shape[1:]) // heads) for each in dense)
    return [None if values is None else values.reshape(values.shape[0], heads), *shaped]


def _like_extremes(matrix: Handle, x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    y = gathered(matrix, x)
    return y, y.new_empty(y.shape, dtype=torch.promote_types(x.dtype, torch.float32))


@operator("Tensor x, Tensor? values, str reduce", _like_extremes, 2)
def extremes(matrix: MatrixRef, x: Tensor, values: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    """SpMM's maximum or minimum, and for each result 1 / the number of entries that tie for it."""
    return matrix.run("extremes", (x, values, None, None), (), reduce)


@operator(
    "Tensor grad, Tensor x, Tensor? values, str reduce, Tensor y, Tensor shares, bool of_values", _gradients_like(2), 2
)
def extremes_backward(
    matrix: MatrixRef, grad: Tensor, x: Tensor, values: Tensor | None, *others: Any
) -> tuple[Tensor, Tensor]:
    """Without `of_values`, their gradient is left unwritten."""
    reduce, y, shares, of_values = others
    x_grad = matrix.T.run("extremes_backward", (x, values, y, shares, grad, None), (), reduce)
    values_grad = grad.new_empty(0) if values is None else values.new_empty(values.shape)
    if values is not None and of_values:
        (rows, columns, _), (factors, x, y, flows) = (
            entries_of(matrix.planner, x, None),
            by_heads(values, x, y, grad * shares),
        )
        step, sums = max(1, _CHUNK_NUMBERS // math.prod(x.shape[1:])), values_grad.view(factors.shape)
        for part in (slice(first, first + step) for first in range(0, len(rows), step)):
            sources = x[columns[part]].to(flows.dtype)
            wins = (factors[part, :, None] * sources).to(x.dtype) == y[rows[part]]
            sums[part] = torch.where(wins, flows[rows[part]] * sources, 0).sum(dim=2)
    return x_grad, values_grad
