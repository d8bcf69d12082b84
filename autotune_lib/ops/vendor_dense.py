"""cuSPARSE's SpMM and SDDMM algorithms as candidates, on row-major operands."""

from typing import Any

from autotune_lib.gpu import cusparse
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.case import Case
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.vendor import Vendor

# kernel name -> cuSPARSE's algorithm
SPMM_ALGORITHMS = {
    f"cusparse_{layout}_alg{number}": f"{layout.upper()}_ALG{number}"
    for layout, count in (("csr", 3), ("coo", 4))
    for number in range(1, count + 1)
}


def cusparse_offers(case: Case) -> bool:
    return case.heads == 1 and not any(map(case.has, ("mean", "maximum", "inner", "wide")))


class _DenseVendor(Vendor):
    def __init__(self, resident: Resident, case: Case, layout: str, stores_values: bool) -> None:
        if not cusparse_offers(case):
            raise Unsuitable("cuSPARSE has no heads, mean, maximum or mixed types")
        if resident.matrix.order is not None and not stores_values:
            raise Unsuitable("cuSPARSE needs per-entry arrays in its own order")
        self._case, self._layout, self._nnz = case, layout, resident.matrix.nnz
        names = ["row_starts" if layout == "csr" else "entry_rows", "columns", *["values"] * stores_values]
        self._arrays = [resident.array(name, case.dtype) for name in names]
        super().__init__(resident, usual_strides=(case.width * BYTES[case.dtype],) * 2)

    def _describe(self) -> tuple[Any, Any]:
        """The matrix's descriptor, and what stands in for its values until a call brings them."""
        stand_in = self._device.xp.zeros(self._nnz * BYTES[self._case.dtype] * (len(self._arrays) < 3), "uint8")
        addresses = [self._device.address(array) for array in (*self._arrays, stand_in)[:3]]
        return cusparse.describe_matrix(self._layout, (*self._shape, self._nnz), addresses, self._case.dtype), stand_in

    def _dense(self, rows: int, stride: int) -> cusparse.Dense:
        return cusparse.Dense(rows, self._case.width, stride // BYTES[self._case.dtype])


class VendorSpmm(_DenseVendor):
    def __init__(self, resident: Resident, case: Case, kernel: str) -> None:
        self._algorithm = SPMM_ALGORITHMS[kernel]
        if self._algorithm == "CSR_ALG3" and resident.matrix.has_repeats():
            raise Unsuitable("cuSPARSE's CSR_ALG3 gives wrong results, or faults, on repeated entries")
        super().__init__(resident, case, self._algorithm[:3].lower(), stores_values=not case.has("given"))

    def _prepare(self, *strides: int) -> cusparse.Routine:
        (matrix, _stand_in), (rows, cols) = self._describe(), self._shape
        x, y = self._dense(cols, strides[0]), self._dense(rows, strides[1])
        return cusparse.Spmm(self._device, matrix, x, y, self._case.dtype, self._algorithm)


class VendorSddmm(_DenseVendor):
    def __init__(self, resident: Resident, case: Case) -> None:
        super().__init__(resident, case, "csr", stores_values=False)

    def _prepare(self, *strides: int) -> cusparse.Routine:
        (matrix, _stand_in), (rows, cols) = self._describe(), self._shape
        q, k = self._dense(rows, strides[0]), self._dense(cols, strides[1])
        return cusparse.Sddmm(self._device, matrix, q, k, self._case.dtype)
