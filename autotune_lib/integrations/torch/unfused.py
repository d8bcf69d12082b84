"""The fused operators in terms of the basic ones and torch's own, with the same operands.

They serve second derivatives, and heads that are too wide for the kernels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from autotune_lib.integrations.torch import ops
from autotune_lib.integrations.torch.extremes import by_heads
from autotune_lib.integrations.torch.handles import Matrix
from autotune_lib.matrix.hashing import GOLDEN, MIXING
from autotune_lib.ops.scores import DRAW_BITS


def widened(*tensors: Any) -> list[Any]:
    return [None if each is None else each.to(torch.promote_types(each.dtype, torch.float32)) for each in tensors]


def _signed(word: int) -> int:
    return word - 2**64 * (word >= 2**63)


def _shifted(words: Tensor, bits: int) -> Tensor:
    return (words >> bits) & (2 ** (64 - bits) - 1)


def _dropped(weights: Tensor, seed: Tensor, dropout: float) -> Tensor:
    """Applies dropout with the same random draws as `ops.scores`, computed in torch's signed integers."""
    words = torch.arange(weights.numel(), device=seed.device).view(weights.shape) * _signed(GOLDEN) + seed
    for shift, factor in MIXING:
        words = (words ^ _shifted(words, shift)) * _signed(factor)
    draws = _shifted(words, 64 - DRAW_BITS).to(weights.dtype) * 2.0**-DRAW_BITS
    return weights * (draws >= dropout) * (1 / (1 - dropout) if dropout < 1 else 0)


def _row_sums(matrix: Matrix, rows: Tensor, terms: Tensor) -> Tensor:
    return terms.new_zeros((matrix.rows, *terms.shape[1:])).index_add(0, rows, terms)


def attend(matrix: Matrix, *operands: Any) -> Tensor:
    (v, q, k, att, bias, edges), (seed, factor, dropout, score) = widened(*operands[:6]), operands[6:]
    if bias is not None and bias.dim() < v.dim() - 1:
        bias = bias[:, None]
    if score == "dot" and edges is None:
        scores = factor * ops.sddmm(matrix, q, k)
    else:
        rows, columns, _ = ops.entries(matrix, v.detach())
        if score == "gat":
            scores, bias = leaky_relu(q[rows] + k[columns] + (0 if bias is None else bias), factor), None
        elif score == "gatv2":
            scores = (att * leaky_relu(q[rows] + v[columns] + (0 if edges is None else edges), factor)).sum(dim=-1)
        else:
            scores = factor * (q[rows] * (k[columns] + edges)).sum(dim=-1)
    weights = ops.softmax(matrix, scores if bias is None else scores + bias)
    weights = weights if seed is None else _dropped(weights, seed, dropout)
    result = ops.spmm(matrix, v, weights, "sum")
    if score == "dot" and edges is not None:
        result = result + _row_sums(matrix, rows, weights[..., None] * edges)
    return result.to(operands[0].dtype)


def gine(matrix: Matrix, x: Tensor, edges: Tensor) -> Tensor:
    rows, columns, _ = ops.entries(matrix, x.detach())
    return _row_sums(matrix, rows, *widened((x[columns] + edges).relu())).to(x.dtype)


def extremes(matrix: Matrix, x: Tensor, values: Any, reduce: str, y: Tensor, shares: Tensor, *_: Any) -> Tensor:
    """Recomputes a maximum or minimum differentiably, as the mean of the products that equal the result `y`."""
    rows, columns, stored = ops.entries(matrix, x.detach())
    factors, sources, results = by_heads(*widened(stored if values is None else values, x), y.detach())
    products = factors[:, :, None] * sources[columns]
    sums = _row_sums(matrix, rows, torch.where(products.to(x.dtype) == results[rows], products, 0))
    return (sums.view(y.shape) * shares.detach()).to(x.dtype)
