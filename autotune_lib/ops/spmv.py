"""y = alpha * (A x) + beta * y"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix.csr import Csr, count_each
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Arguments, Operand, Shape
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.ops.sparse import Adjoint, Request, SparseOperation

# kernel name -> (layout, cuSPARSE's algorithm, rows in a slice)
SPMV_ALGORITHMS = {
    "cusparse_csr_alg1": ("csr", "CSR_ALG1", 0),
    "cusparse_coo_alg1": ("coo", "COO_ALG1", 0),
    **{f"cusparse_sell{rows}_alg1": ("sell", "SELL_ALG1", rows) for rows in (32, 8, 128)},
    "cusparse_csr_alg2": ("csr", "CSR_ALG2", 0),
    "cusparse_coo_alg2": ("coo", "COO_ALG2", 0),
}
_GATHER_BYTES = 24  # a 32-byte sector, which neighbouring entries sometimes share


class Spmv(SparseOperation):
    name = "spmv"
    dtypes = ("float32", "float64")
    operands = (Operand("x", ("cols",)), Operand("out", ("rows",), role="output"), Operand("alpha"), Operand("beta"))
    vendor_kernels = tuple(SPMV_ALGORITHMS)
    reads_values = True
    adjoints = (Adjoint("spmv", is_transposed=True, takes={"x": "grad"}, gives={"x": "out"}),)

    def arguments(self, x: Any, alpha: Any = 1.0, beta: Any = 0.0, out: Any = None) -> Arguments:
        if out is None and beta:
            raise ValueError("beta scales what `out` holds: pass `out`, or leave beta at 0")
        return (x, out), (alpha, beta)

    def planned(self, x: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        return (x,), {}

    def default_numbers(self, case: Case) -> Sequence[float]:
        return 1.0, 0.0

    def request(self, matrix: Csr, dtype: str, shapes: Sequence[Shape | None], kind: str) -> Request:
        return Request(dtype)

    def call_shapes(self, matrix: Csr, case: Case, shapes: Sequence[Any]) -> list[Shape | None]:
        return [matrix.shape[1:], matrix.shape[:1]]

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case(self.name, request.dtype, "unweighted" if matrix.values is None else "weighted")

    def _sample(self, subject: Csr, case: Case, xp: ModuleType, is_awkward: bool) -> Sample:
        (rows, cols), number = subject.shape, np.dtype(case.dtype).type
        x, y = random_values(xp, cols, "x").astype(case.dtype), xp.empty(rows, case.dtype)
        products = subject.values_as(case.dtype).astype("float64") * x[subject.indices]
        entry_rows = subject.entry_rows()
        # Rounding errors of mixed sign grow about as fast as the sum of magnitudes, in any order of summation.
        slack = float(np.finfo(case.dtype).eps) * (8 + xp.log2(subject.row_lengths() + 1.0))
        tolerance = slack * count_each(entry_rows, rows, xp.abs(products))
        sums = count_each(entry_rows, rows, products)
        if not is_awkward:
            return Sample((x, y, number(1), number(0)), {"out": Result(y, sums, tolerance)})
        y[...] = random_values(xp, rows, "y")
        result = Result(y, 2 * y - sums / 2, tolerance + 3 * slack)
        return Sample((x, y, number(-0.5), number(2)), {"out": result}).guarding({"out": y})

    def traffic(self, variables: Mapping[str, float]) -> tuple[float, float]:
        return super().traffic(variables)[0], _GATHER_BYTES

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        return sum(matrix.shape) * np.dtype(case.dtype).itemsize

    def on_host(self, subject: Csr, case: Case) -> Callable[..., None]:
        arrays = (subject.values_as(case.dtype), subject.indices, subject.indptr)
        array = scipy.sparse.csr_array(arrays, shape=subject.shape)

        def multiply(x: np.ndarray, y: np.ndarray, alpha: float, beta: float) -> None:
            y[...] = alpha * (array @ x) + beta * y if beta else alpha * (array @ x)

        return multiply
