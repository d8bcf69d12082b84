"""cuSPARSE's SpMV algorithms as candidates, each with the format that it needs."""

from autotune_lib.gpu import cusparse
from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, starts_of
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.vendor import Vendor

# kernel name -> (layout, cuSPARSE's algorithm, rows in a slice)
ALGORITHMS = {
    "cusparse_csr_alg1": ("csr", "CSR_ALG1", 0),
    "cusparse_coo_alg1": ("coo", "COO_ALG1", 0),
    **{f"cusparse_sell{rows}_alg1": ("sell", "SELL_ALG1", rows) for rows in (32, 8, 128)},
    "cusparse_csr_alg2": ("csr", "CSR_ALG2", 0),
    "cusparse_coo_alg2": ("coo", "COO_ALG2", 0),
}
# Far looser than the limit on our own formats, so that the baseline keeps every algorithm that could win.
_MAX_SELL_PADDING = 12


class VendorSpmv(Vendor):
    def __init__(self, resident: Resident, dtype: str, kernel: str) -> None:
        matrix, self._dtype = resident.matrix, dtype
        self._layout, self._algorithm, slice_rows = ALGORITHMS[kernel]
        self._sizes: tuple[int, ...] = (*matrix.shape, matrix.nnz)
        if self._layout == "sell":
            self._arrays = [resident.device.keep(array) for array in _sliced_ell(matrix, dtype, slice_rows)]
            self._sizes += (len(self._arrays[1]), slice_rows)
        else:
            names = ("row_starts" if self._layout == "csr" else "entry_rows", "columns", "values")
            self._arrays = [resident.array(name, dtype) for name in names]
        super().__init__(resident)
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
