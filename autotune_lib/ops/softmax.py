"""The softmax of each row's scores. Its kernels also scale them and add a bias, for attention's pipeline."""

import math
from collections.abc import Sequence
from typing import Any

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, sum_dtype
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.dense import MAX_FEATURES, DenseOperation, Operand
from autotune_lib.ops.operation import Request, Shape

BIAS = Operand("bias", "entries", only_if="biased")


def weight_rounding(matrix: Csr, case: Case) -> float:
    """The relative error of a right weight. The second term is the reference's own, which adds a row serially."""
    return 32 * EPSILON[sum_dtype(case.dtype)] + 4 * EPSILON["float64"] * int(matrix.row_lengths().max()) ** 0.5


class Softmax(DenseOperation):
    name = "softmax"
    operands = (Operand("s", "entries"), BIAS, Operand("out", "entries"))
    takes_scale = True

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], reduce: str) -> Request:
        shape, nnz = shapes[0] or (), matrix.nnz
        if shape[:1] != (nnz,) or len(shape) > 2 or not 1 <= math.prod(shape[1:]) <= MAX_FEATURES:
            raise ValueError(f"s has shape {shape}: with {nnz} entries it must be ({nnz},) or ({nnz}, heads)")
        return Request(dtype, heads=math.prod(shape[1:]))

    def result_shape(self, matrix: Csr, shapes: Sequence[Any]) -> Shape:
        return shapes[0]

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case.of(self.name, request.dtype, 1, heads=request.heads)

    def default_scalars(self, case: Case) -> tuple[float, ...]:
        return (1.0,)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Array:
        scores, bias, scale = inputs
        return reference.softmax(matrix, scores * scale + (0 if bias is None else bias))

    def rounding(self, matrix: Csr, case: Case, expected: Array) -> Any:
        return weight_rounding(matrix, case) * expected
