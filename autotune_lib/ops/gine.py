"""Y[i] = the sum of relu(X[j] + edges[e]) over row i's entries, and its backward pass."""

from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operand
from autotune_lib.ops.sparse import MAX_FEATURES, Adjoint, Request, SparseOperation, dense


class _Gine(SparseOperation):
    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Any], kind: str) -> Request:
        if len(shapes[0]) != 2 or not 1 <= shapes[0][1] <= MAX_FEATURES:
            raise ValueError(
                f"X has shape {shapes[0]}: it must be (nodes, width), with a width from 1 to {MAX_FEATURES:,}"
            )
        return Request(dtype, shapes[0][1])

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case.of(self.name, request.dtype, request.width * request.heads)

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        terms = matrix.row_lengths()[:, None, None] if operand.axes[0] == "rows" else 0
        return 64 * EPSILON[sum_dtype(case.dtype)] * terms


class Gine(_Gine):
    name = "gine"
    operands = (dense("X", "cols"), dense("edges", "nnz"), dense("out", "rows", role="output"))
    adjoints = (Adjoint("gine_backward", is_transposed=True),)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        (x, edges), rows = inputs, matrix.entry_rows()
        y = matrix.xp.zeros((matrix.shape[0], 1, case.width), dtype)
        for chunk in reference.chunks(matrix, case.width):
            reference.add_to_rows(y, rows[chunk], matrix.xp.maximum(x[matrix.indices[chunk]] + edges[chunk], 0))
        return [y]


class GineBackward(_Gine):
    """Runs on the transposed matrix, and gives the gradients of X and `edges`."""

    name = "gine_backward"
    operands = (
        dense("X", "rows"),
        dense("edges", "nnz"),
        dense("grad", "cols"),
        dense("X_grad", "rows", role="output"),
        dense("edges_grad", "nnz", role="output"),
    )

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        (x, edges, grad), rows, xp = inputs, matrix.entry_rows(), matrix.xp
        x_grad, edges_grad = xp.zeros(x.shape, dtype), xp.empty(edges.shape, dtype)
        for chunk in reference.chunks(matrix, case.width):
            edges_grad[chunk] = xp.where(x[rows[chunk]] + edges[chunk] <= 0, 0, grad[matrix.indices[chunk]])
            reference.add_to_rows(x_grad, rows[chunk], edges_grad[chunk])
        return x_grad, edges_grad
