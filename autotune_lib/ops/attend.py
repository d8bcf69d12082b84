"""Attention with any score, dropout and edge features, and the two halves of every attention's backward pass.

cuda/include/scores.cuh defines the scores.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import BYTES, EPSILON, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operand
from autotune_lib.ops.scores import Scores
from autotune_lib.ops.sparse import MAX_FEATURES, Adjoint, Pass, Request, SparseOperation, dense

ATTENDED = ("V", "Q", "K", "att", "bias", "edges")  # the arrays that a caller gives
USUAL_SLOPE = 0.2
_HEAD_BYTES = 2048  # the most bytes of accumulators per head, which one warp holds in its registers
_SAMPLES_DROPOUT = 0.25


def widest_head(dtype: str) -> int:
    return _HEAD_BYTES // BYTES[sum_dtype(dtype)]


def _inputs(targets: str, sources: str) -> tuple[Operand, ...]:
    return (
        dense("V", sources, "value_width"),
        dense("Q", targets, "key_width"),
        dataclasses.replace(dense("K", sources, "key_width"), unless="gatv2"),
        Operand("att", ("heads", "width"), only_if="gatv2"),
        Operand("bias", ("nnz", "bias_heads"), only_if="biased"),
        dataclasses.replace(dense("edges", "nnz"), only_if="edged"),
        Operand("seed", ("1",), "int64", only_if="dropping"),
    )


_NUMBERS = (Operand("factor", dtype="sum"), Operand("dropout", dtype="sum"))


class _Scored(SparseOperation):
    kind_name = "score"

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Any], kind: str) -> Request:
        v, q, _, _, bias, edges, seed = shapes[:7]
        if len(v) not in (2, 3) or not 1 <= (heads := v[1] if len(v) == 3 else 1) * v[-1] <= MAX_FEATURES:
            raise ValueError(f"V has shape {v}: it must be (nodes, width) or (nodes, heads, width), with some features")
        width = q[-1] if kind == "dot" and len(q) > 1 and edges is None else v[-1]
        if not 1 <= min(width, v[-1]) <= max(width, v[-1]) <= widest_head(dtype):
            raise ValueError(f"Q has shape {q} and V has {v}: a head's width must be from 1 to {widest_head(dtype)}")
        extras: dict[str, Any] = {"bias": bias is not None, "edges": edges is not None, "dropout": seed is not None}
        is_shared = len(v) == 3 and bias is not None and len(bias) == 1
        return Request(dtype, width, v[-1], heads, score=kind, shared_bias=is_shared, **extras)

    def case(self, matrix: Csr, request: Request) -> Case:
        is_dot, has_edges = request.score == "dot", request.edges and request.score != "gat"
        flags = {"biased": request.bias or request.shared_bias, "shared_bias": request.shared_bias}
        flags |= {request.score: not is_dot, "edged": has_edges, "dropping": request.dropout}
        words = (word * is_on for word, is_on in flags.items())
        value_width = request.value_width if is_dot and not has_edges else None
        return Case.of(self.name, request.dtype, request.width, *words, heads=request.heads, value_width=value_width)

    def axes_left_out(self, case: Case, has_heads: bool) -> set[str]:
        own = {"key_width": case.has("gat"), "bias_heads": case.has("shared_bias") or not has_heads}
        return super().axes_left_out(case, has_heads) | {axis for axis, is_out in own.items() if is_out}

    def default_numbers(self, case: Case) -> Sequence[float]:
        is_leaky = case.has("gat") or case.has("gatv2")
        return USUAL_SLOPE if is_leaky else case.width**-0.5, _SAMPLES_DROPOUT * case.has("dropping")

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        """A score's absolute error grows with the width, and becomes a relative error in its softmax weight."""
        terms = matrix.row_lengths()[:, None, None] if operand.name in ("V_grad", "K_grad") else 1
        reference_error = 4 * EPSILON["float64"] * int(matrix.row_lengths().max()) ** 0.5
        return (8 * EPSILON[sum_dtype(case.dtype)] + reference_error) * (16 + max(case.width, case.value_width)) * terms


class Attend(_Scored):
    name = "attend"
    operands = (*_inputs("rows", "cols"), dense("out", "rows", "value_width", "output"), *_NUMBERS)
    adjoints = (
        Adjoint("attend_backward_rows"),
        Adjoint("attend_backward_columns", is_transposed=True, gives={"att": "K_grad"}),
    )

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        scores = Scores(matrix, case, dtype, False, *inputs)
        return [
            scores.row_sums(reference.softmax(matrix, scores.all()) * scores.kept, scores.message, case.value_width)
        ]

    def backward(self, request: Request) -> Sequence[Pass]:
        """Lists no passes for heads too wide for the fused kernels, since the basic operations handle those."""
        fits = max(request.width, request.value_width or 0) <= widest_head(request.dtype)
        return super().backward(request) if fits else ()


class RowsBackward(_Scored):
    name = "attend_backward_rows"
    operands = (
        *_inputs("rows", "cols"),
        dense("grad", "rows", "value_width"),
        dense("Q_grad", "rows", "key_width", "output"),
        Operand("summaries", ("rows", "heads", "4"), "sum", "output"),
        *_NUMBERS,
    )

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        xp, scores = matrix.xp, Scores(matrix, case, dtype, False, *inputs[:7], *inputs[8:])
        weights, largest, totals = reference.softmax_parts(matrix, scores.all())
        gradients, means = scores.weight_gradients(inputs[7]), xp.zeros_like(totals)
        reference.add_to_rows(means, scores.rows, weights * gradients)
        q_grad = scores.row_sums(weights * (gradients - means[scores.rows]), scores.of_query, scores.q.shape[2])
        is_empty, terms = totals == 0, scores.q[:, :, 0] if case.has("gat") else xp.zeros_like(totals)
        return q_grad, xp.stack([xp.where(is_empty, 0, largest), ~is_empty / (totals + is_empty), means, terms], axis=2)


class ColumnsBackward(_Scored):
    """Runs on the transposed matrix. With GATv2's score, the sum of `K_grad`'s rows is the gradient of `att`."""

    name = "attend_backward_columns"
    operands = (
        *_inputs("cols", "rows"),
        dense("grad", "cols", "value_width"),
        Operand("summaries", ("cols", "heads", "4"), "sum"),
        dense("V_grad", "rows", "value_width", "output"),
        dense("K_grad", "rows", "key_width", "output"),
        Operand("bias_grad", ("nnz", "heads"), role="output", only_if="biased"),
        dataclasses.replace(dense("edges_grad", "nnz", role="output"), only_if="edged"),
        *_NUMBERS,
    )

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        (v, q, *others, grad, summaries), xp, is_gat = inputs[:9], matrix.xp, case.has("gat")
        scores = Scores(matrix, case, dtype, True, v, summaries[:, :, 3:] if is_gat else q, *others, *inputs[9:])
        largest, shares, means = (summaries[scores.targets, :, part] for part in range(3))
        weights = xp.exp(xp.minimum(scores.all() - largest, 0)) * shares
        of_scores, weights = weights * (scores.weight_gradients(grad) - means), weights * scores.kept

        def flow(chunk: slice) -> Array:
            return grad[scores.targets[chunk]]

        def of_key(chunk: slice) -> Array:
            return scores.query(chunk) * scores.factor if scores.is_dot else scores.of_query(chunk)

        v_grad = scores.row_sums(weights, flow, case.value_width)
        k_grad = scores.row_sums(of_scores, of_key, q.shape[2])
        if case.has("gatv2"):
            v_grad, k_grad = v_grad + k_grad, scores.row_sums(of_scores, scores.leaky, case.width)
        edges_grad = None if scores.edges is None else xp.empty_like(scores.edges)
        for chunk in scores.chunks() if edges_grad is not None else ():
            through_value = weights[chunk, :, None] * flow(chunk) if scores.is_dot else 0
            edges_grad[chunk] = of_scores[chunk, :, None] * of_key(chunk) + through_value  # type: ignore[index]
        bias_grad = None if scores.bias is None else of_scores * scores.each(scores.slope) if is_gat else of_scores
        return v_grad, k_grad, bias_grad, edges_grad
