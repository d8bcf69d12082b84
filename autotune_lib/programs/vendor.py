"""cuSPARSE's algorithms as programs. A workspace is one prepared routine for each set of strides."""

from typing import Any

from autotune_lib.gpu import cusparse
from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, starts_of
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import cusparse_offers
from autotune_lib.ops.spmm import SPMM_ALGORITHMS
from autotune_lib.ops.spmv import SPMV_ALGORITHMS
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.program import Launch, Program, RoutineNode

# Far looser than the limit on our own formats, so that the baseline keeps every algorithm that could win.
_MAX_SELL_PADDING = 12


def vendor_program(device_matrix: DeviceMatrix, case: Case, kernel: str) -> Program:
    """Raises Unsuitable where the algorithm does not apply. Call it inside `device.setup`."""
    vendor = {"spmv": _Spmv, "spmm": _Spmm, "sddmm": _Sddmm}[case.op](device_matrix, case, kernel)
    slots = OPERATIONS[case.op].coded_slots(case)
    return Program(
        device_matrix.device, slots, [RoutineNode(vendor.new_launch, [*slots])], held_bytes=vendor.size_bytes
    )


class _Vendor:
    def __init__(self, device_matrix: DeviceMatrix, usual_strides: tuple[int, ...] = ()) -> None:
        """Prepares the first routine now, so that an algorithm that does not apply is refused now."""
        self._device, self._shape, self._usual_strides = device_matrix.device, device_matrix.matrix.shape, usual_strides
        if not 0 < device_matrix.matrix.nnz <= self._shape[0] * self._shape[1]:
            raise Unsuitable("cuSPARSE needs at least one entry, and no more than the matrix has positions")
        try:
            self._spare = {usual_strides: self._prepare(*usual_strides)}
        except cusparse.Unsupported as reason:
            raise Unsuitable(str(reason)) from None
        self.size_bytes: int = self._spare[usual_strides].buffer.nbytes

    def _prepare(self, *strides: int) -> cusparse.Routine:
        raise NotImplementedError

    def new_launch(self) -> Launch:
        routines: dict[tuple[int, ...], cusparse.Routine] = {}
        count = len(self._usual_strides)

        def launch(stream: int, *operands: Any) -> None:
            """The strides are the last operands."""
            arrays, strides = (operands[:-count], operands[-count:]) if count else (operands, ())
            if strides not in routines:
                with self._device.setup():
                    routine = self._spare.pop(strides, None) or self._prepare(*strides)
                routines.setdefault(strides, routine)
            routines[strides](stream, *arrays)

        return launch


class _Spmv(_Vendor):
    def __init__(self, device_matrix: DeviceMatrix, case: Case, kernel: str) -> None:
        matrix, dtype, self._dtype = device_matrix.matrix, case.dtype, case.dtype
        self._layout, self._algorithm, slice_rows = SPMV_ALGORITHMS[kernel]
        self._sizes: tuple[int, ...] = (*matrix.shape, matrix.nnz)
        if self._layout == "sell":
            self._arrays = [device_matrix.device.keep(array) for array in _sliced_ell(matrix, dtype, slice_rows)]
            self._sizes += (len(self._arrays[1]), slice_rows)
        else:
            names = ("row_starts" if self._layout == "csr" else "entry_rows", "columns", "values")
            self._arrays = [device_matrix.array(name, dtype) for name in names]
        super().__init__(device_matrix)
        self.size_bytes += sum(array.nbytes for array in self._arrays)

    def _prepare(self, *strides: int) -> cusparse.Routine:
        addresses = [self._device.address(array) for array in self._arrays]
        descriptor = cusparse.describe_matrix(self._layout, self._sizes, addresses, self._dtype)
        return cusparse.Spmv(self._device, descriptor, self._shape, self._dtype, self._algorithm)


def _sliced_ell(matrix: Csr, dtype: str, slice_rows: int) -> list[Array]:
    """Slice offsets, columns and values in cuSPARSE's layout."""
    xp, rows = matrix.xp, matrix.shape[0]
    lengths = xp.zeros(-(-rows // slice_rows) * slice_rows, "int64")
    lengths[:rows] = matrix.row_lengths()
    offsets = starts_of(lengths.reshape(-1, slice_rows).max(axis=1) * slice_rows)
    slots = int(offsets[-1])
    if slots > min(MAX_SIZE, _MAX_SELL_PADDING * matrix.nnz):
        raise Unsuitable(f"sliced ELL would store {slots:,} slots for {matrix.nnz:,} entries")
    entry_rows = matrix.entry_rows()
    in_row = xp.arange(matrix.nnz) - matrix.indptr[entry_rows]
    positions = offsets[entry_rows // slice_rows] + in_row * slice_rows + entry_rows % slice_rows
    columns, values = xp.full(slots, -1, "int32"), xp.zeros(slots, dtype)
    columns[positions], values[positions] = matrix.indices, matrix.values_as(dtype)
    return [offsets.astype("int32"), columns, values]


class _DenseVendor(_Vendor):
    def __init__(self, device_matrix: DeviceMatrix, case: Case, layout: str, stores_values: bool) -> None:
        if not cusparse_offers(case):
            raise Unsuitable("cuSPARSE has no heads, mean, maximum or mixed types")
        if device_matrix.matrix.order is not None and not stores_values:
            raise Unsuitable("cuSPARSE needs per-entry arrays in its own order")
        self._case, self._layout, self._nnz = case, layout, device_matrix.matrix.nnz
        names = ["row_starts" if layout == "csr" else "entry_rows", "columns", *["values"] * stores_values]
        self._arrays = [device_matrix.array(name, case.dtype) for name in names]
        super().__init__(device_matrix, usual_strides=(case.width * BYTES[case.dtype],) * 2)

    def _describe(self) -> tuple[Any, Any]:
        """Returns the matrix's descriptor, and a placeholder for its values until a call supplies them."""
        stand_in = self._device.xp.zeros(self._nnz * BYTES[self._case.dtype] * (len(self._arrays) < 3), "uint8")
        addresses = [self._device.address(array) for array in (*self._arrays, stand_in)[:3]]
        return cusparse.describe_matrix(self._layout, (*self._shape, self._nnz), addresses, self._case.dtype), stand_in

    def _dense(self, rows: int, stride: int) -> cusparse.Dense:
        return cusparse.Dense(rows, self._case.width, stride // BYTES[self._case.dtype])


class _Spmm(_DenseVendor):
    def __init__(self, device_matrix: DeviceMatrix, case: Case, kernel: str) -> None:
        self._algorithm = SPMM_ALGORITHMS[kernel]
        if self._algorithm == "CSR_ALG3" and device_matrix.matrix.has_repeats():
            raise Unsuitable("cuSPARSE's CSR_ALG3 gives wrong results, or faults, on repeated entries")
        super().__init__(device_matrix, case, self._algorithm[:3].lower(), stores_values=not case.has("given"))

    def _prepare(self, *strides: int) -> cusparse.Routine:
        (matrix, _stand_in), (rows, cols) = self._describe(), self._shape
        x, y = self._dense(cols, strides[0]), self._dense(rows, strides[1])
        return cusparse.Spmm(self._device, matrix, x, y, self._case.dtype, self._algorithm)


class _Sddmm(_DenseVendor):
    def __init__(self, device_matrix: DeviceMatrix, case: Case, kernel: str) -> None:
        super().__init__(device_matrix, case, "csr", stores_values=False)

    def _prepare(self, *strides: int) -> cusparse.Routine:
        (matrix, _stand_in), (rows, cols) = self._describe(), self._shape
        q, k = self._dense(rows, strides[0]), self._dense(cols, strides[1])
        return cusparse.Sddmm(self._device, matrix, q, k, self._case.dtype)
