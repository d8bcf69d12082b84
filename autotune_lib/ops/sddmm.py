"""s[e] = Q[row of e] . K[column of e]"""

import math
from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Shape
from autotune_lib.ops.sparse import (
    Adjoint,
    Request,
    SparseOperation,
    checked_dense,
    cusparse_offers,
    dense,
    per_entry,
    tf32_rounding,
)

QUERIES, KEYS = dense("Q", "rows"), dense("K", "cols")


def checked_pair(matrix: Csr, q: Shape | None, k: Shape | None) -> Shape:
    """The (width,) or (heads, width) that Q and K share."""
    features = checked_dense(QUERIES, matrix, q)
    if checked_dense(KEYS, matrix, k) != features:
        raise ValueError(f"Q has shape {q} and K has {k}: they must have the same heads and width")
    return features


class Sddmm(SparseOperation):
    name = "sddmm"
    operands = (QUERIES, KEYS, per_entry("out", role="output"))
    vendor_kernels = ("cusparse_sddmm",)
    adjoints = (
        Adjoint("spmm", takes={"X": "K", "values": "grad"}, gives={"Q": "out"}),
        Adjoint("spmm", is_transposed=True, takes={"X": "Q", "values": "grad"}, gives={"K": "out"}),
    )

    def arguments(self, Q: Any, K: Any, out: Any = None) -> Arguments:
        return (Q, K, out), ()

    def planned(self, Q: Any, K: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        return (Q, K), {}

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], kind: str) -> Request:
        features = checked_pair(matrix, shapes[0], shapes[1])
        return Request(dtype, features[-1], heads=math.prod(features[:-1]))

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        return [*shapes, (matrix.nnz, *shapes[0][1:-1])]

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case.of(self.name, request.dtype, request.width, request.tf32, heads=request.heads)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        q, k = inputs
        return [reference.sddmm(matrix, q, k, dtype)]

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        return 8 * EPSILON[sum_dtype(case.dtype)] * case.width + tf32_rounding(case, case.width)

    def exact_vendors(self, case: Case) -> Sequence[str]:
        return self.vendor_kernels if cusparse_offers(case) else ()
