"""Y[i] = the sum, mean, maximum or minimum of A[i, j] * X[j] over row i's entries."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import EPSILON, sum_dtype, widened
from autotune_lib.ops import reference
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Shape
from autotune_lib.ops.sparse import (
    Pass,
    Request,
    SparseOperation,
    check_entries,
    checked_dense,
    cusparse_offers,
    dense,
    per_entry,
    tf32_rounding,
)

# kernel name -> cuSPARSE's algorithm
SPMM_ALGORITHMS = {
    f"cusparse_{layout}_alg{number}": f"{layout.upper()}_ALG{number}"
    for layout, count in (("csr", 3), ("coo", 4))
    for number in range(1, count + 1)
}
Reduction = Literal["sum", "mean", "max", "min"]
EXTREMES = ("max", "min")
_WORDS = {"sum": "", "mean": "mean", "max": "maximum", "min": "minimum"}


def weights_of(matrix: Csr, case: Case, values: Array | None, dtype: str) -> Array:
    """Returns the call's `values`, or the matrix's own values if the call gives none."""
    return widened(matrix.values_as(case.entry_dtype)).astype(dtype)[:, None] if values is None else values


def request_for(x: Operand, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], reduce: str) -> Request:
    """`shapes` begins with those of `x` and of the values."""
    if reduce not in _WORDS:
        raise ValueError(f"reduce is {reduce!r}: choose from {', '.join(_WORDS)}")
    features, values = checked_dense(x, matrix, shapes[0]), shapes[1]
    check_entries("values", matrix, values, (), features[:-1])
    heads = math.prod(values[1:]) if values else 1
    return Request(dtype, math.prod(features) // heads, heads=heads, reduce=reduce, values=values is not None)


class Spmm(SparseOperation):
    name = "spmm"
    operands = (dense("X", "cols"), per_entry("values", "given"), dense("out", "rows", role="output"))
    vendor_kernels = tuple(SPMM_ALGORITHMS)
    reads_values, kind_name = True, "reduce"

    def arguments(self, X: Any, values: Any = None, *, out: Any = None) -> Arguments:
        return (X, values, out), ()

    def planned(self, X: Any, values: Any = None, reduce: str = "sum") -> tuple[Sequence[Any], dict[str, Any]]:
        return (X, values), {"reduce": reduce}

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], kind: str) -> Request:
        return request_for(self.operands[0], matrix, dtype, shapes, kind)

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        return [*shapes, (matrix.shape[0], *shapes[0][1:])]

    def case(self, matrix: Csr, request: Request) -> Case:
        """Heads that share their weights are treated as a single head of their total width."""
        weights = "given" if request.values else "unweighted" if matrix.values is None else "weighted"
        heads = request.heads if request.values else 1
        width = request.width * request.heads // heads
        words = (
            weights,
            _WORDS[request.reduce],
            request.tf32 * (request.reduce not in EXTREMES),
            "wide" * request.wide_values,
        )
        return Case.of(self.name, request.dtype, width, *words, heads=heads)

    def compute(self, matrix: Csr, case: Case, dtype: str, *inputs: Any) -> Sequence[Array]:
        x, values = inputs
        reduce = next((name for name, word in _WORDS.items() if case.has(word)), "sum")
        return [reference.spmm(matrix, x, weights_of(matrix, case, values, dtype), reduce)]

    def backward(self, request: Request) -> Sequence[Pass]:
        if request.reduce in EXTREMES:
            return [Pass("extremes", request), Pass("extremes_backward", request, is_transposed=True)]
        summed = request._replace(reduce="sum")
        return [Pass(self.name, summed, is_transposed=True), *[Pass("sddmm", summed)] * request.values]

    def rounding(self, matrix: Csr, case: Case, operand: Operand, expected: Array) -> Any:
        terms = 1 if any(map(case.has, _WORDS.values())) else matrix.row_lengths()[:, None, None]
        return 32 * EPSILON[sum_dtype(case.dtype)] * terms + tf32_rounding(case, terms)

    def exact_vendors(self, case: Case) -> tuple[str, ...]:
        """Only two of cuSPARSE's algorithms serve a half type, since the others round their partial sums to it."""
        if not cusparse_offers(case):
            return ()
        if case.dtype != sum_dtype(case.dtype):
            return ("cusparse_csr_alg3", "cusparse_coo_alg2")
        return tuple(dict.fromkeys(("cusparse_csr_alg3", "cusparse_coo_alg4", "cusparse_csr_alg2", *SPMM_ALGORITHMS)))
