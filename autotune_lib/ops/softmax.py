"""The softmax of each row's scores. Its kernels also scale them and add a bias, for attention's composite."""

import math
from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Shape
from autotune_lib.ops.sparse import MAX_FEATURES, Pass, Request, SparseOperation, per_entry

BIAS, SCALE = per_entry("bias", "biased"), Operand("scale", dtype="sum")


def weight_rounding(matrix: Csr, case: Case) -> float:
    """The relative error allowed in a weight. The second term covers the reference, which sums a row serially."""
    return 32 * EPSILON[sum_dtype(case.dtype)] + 4 * EPSILON["float64"] * int(matrix.row_lengths().max()) ** 0.5


class Softmax(SparseOperation):
    name = "softmax"
    operands = (per_entry("s"), BIAS, per_entry("out", role="output"), SCALE)

    def arguments(self, s: Any, out: Any = None) -> Arguments:
        return (s, None, out), (1.0,)

    def planned(self, s: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        return (s, None), {}

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], kind: str) -> Request:
        shape, nnz = shapes[0] or (), matrix.nnz
        if shape[:1] != (nnz,) or len(shape) > 2 or not 1 <= math.prod(shape[1:]) <= MAX_FEATURES:
            raise ValueError(f"s has shape {shape}: with {nnz} entries it must be ({nnz},) or ({nnz}, heads)")
        return Request(dtype, heads=math.prod(shape[1:]))

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        return [*shapes, shapes[0]]

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case.of(self.name, request.dtype, 1, heads=request.heads)

    def default_numbers(self, case: Case) -> Sequence[float]:
        return (1.0,)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        scores, bias, scale = inputs
        return [reference.softmax(matrix, scores * scale + (0 if bias is None else bias))]

    def backward(self, request: Request) -> Sequence[Pass]:
        """An SpMM sums each row, and an SDDMM copies that sum to each of the row's entries."""
        narrow = Request(sum_dtype(request.dtype), heads=request.heads, values=True)
        return [Pass("spmm", narrow), Pass("sddmm", narrow)]

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        return weight_rounding(matrix, case) * expected
