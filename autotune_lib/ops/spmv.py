"""y = alpha * (A x) + beta * y"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from autotune_lib.gpu.bound import Program
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr, count_each
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operation, Request
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.sample import Sample, scratch_array
from autotune_lib.ops.vendor_spmv import ALGORITHMS, VendorSpmv

_GATHER_BYTES = 24  # a 32-byte sector, which neighbouring entries sometimes share


class Spmv(Operation):
    name = "spmv"
    dtypes = ("float32", "float64")
    vendor_kernels = tuple(ALGORITHMS)

    def case(self, matrix: Csr, request: Request) -> Case:
        return Case(self.name, request.dtype, "unweighted" if matrix.values is None else "weighted")

    def operand_codes(self, case: Case) -> str:
        return "QQ" + 2 * np.dtype(case.dtype).char

    def sample(self, matrix: Csr, case: Case) -> Sample:
        xp, (rows, cols), number = matrix.xp, matrix.shape, np.dtype(case.dtype).type
        x, y = random_values(xp, cols, "x").astype(case.dtype), xp.empty(rows, case.dtype)
        products = matrix.values_as(case.dtype).astype("float64") * x[matrix.indices]
        entry_rows = matrix.entry_rows()
        # Rounding errors of mixed sign grow about as fast as the sum of magnitudes, in any order of summation.
        slack = float(np.finfo(case.dtype).eps) * (8 + xp.log2(matrix.row_lengths() + 1.0))
        tolerance = slack * count_each(entry_rows, rows, xp.abs(products))
        return Sample((x, y, number(1), number(0)), y, count_each(entry_rows, rows, products), tolerance)

    def scratch_operands(self, device: Device, matrix: Csr, case: Case) -> list[Any]:
        y, x = (scratch_array(device, length * BYTES[case.dtype]) for length in matrix.shape)
        return [x, y, *map(np.dtype(case.dtype).type, (1, 0))]

    def traffic(self, facts: Mapping[str, float]) -> tuple[float, float]:
        return (facts["rows"] + facts["cols"]) * facts["value_bytes"], _GATHER_BYTES

    def vendor_program(self, resident: Resident, case: Case, kernel: str) -> Program:
        return VendorSpmv(resident, case.dtype, kernel)

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        return sum(matrix.shape) * np.dtype(case.dtype).itemsize

    def on_host(self, matrix: Csr, case: Case) -> Callable[..., None]:
        array = scipy.sparse.csr_array(
            (matrix.values_as(case.dtype), matrix.indices, matrix.indptr), shape=matrix.shape
        )

        def multiply(x: np.ndarray, y: np.ndarray, alpha: float, beta: float) -> None:
            y[...] = alpha * (array @ x) + beta * y if beta else alpha * (array @ x)

        return multiply
