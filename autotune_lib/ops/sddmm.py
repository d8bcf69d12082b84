"""s[e] = Q[row of e] . K[column of e]"""

import math
from collections.abc import Sequence
from typing import Any

from autotune_lib.gpu.bound import Program
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.dense import DenseOperation, Operand, checked_dense, tf32_rounding
from autotune_lib.ops.operation import Request, Shape
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.vendor_dense import VendorSddmm, cusparse_offers

QUERIES, KEYS = Operand("Q", "rows"), Operand("K", "columns")


def checked_pair(matrix: Csr, q: Shape | None, k: Shape | None) -> Shape:
    """The (width,) or (heads, width) that Q and K share."""
    features = checked_dense(QUERIES, matrix, q)
    if checked_dense(KEYS, matrix, k) != features:
        raise ValueError(f"Q has shape {q} and K has {k}: they must have the same heads and width")
    return features


class Sddmm(DenseOperation):
    name = "sddmm"
    operands = (QUERIES, KEYS, Operand("out", "entries"))
    vendor_kernels = ("cusparse_sddmm",)

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], reduce: str) -> Request:
        features = checked_pair(matrix, shapes[0], shapes[1])
        return Request(dtype, features[-1], heads=math.prod(features[:-1]))

    def result_shape(self, matrix: Csr, shapes: Sequence[Any]) -> Shape:
        return (matrix.nnz, *shapes[0][1:-1])

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case.of(self.name, request.dtype, request.width, request.tf32, heads=request.heads)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Array:
        q, k = inputs
        return reference.sddmm(matrix, q, k, dtype)

    def rounding(self, matrix: Csr, case: Case, expected: Array) -> Any:
        return 8 * EPSILON[sum_dtype(case.dtype)] * case.width + tf32_rounding(case, case.width)

    def exact_vendors(self, case: Case) -> tuple[str, ...]:
        return self.vendor_kernels * cusparse_offers(case)

    def vendor_program(self, resident: Resident, case: Case, kernel: str) -> Program:
        return VendorSddmm(resident, case)
