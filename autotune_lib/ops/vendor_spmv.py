"""cuSPARSE's SpMV algorithms as candidates, each with the format that it needs."""

from typing import Any

from autotune_lib.gpu import cusparse
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, starts_of
from autotune_lib.matrix.formats.stored import Unsuitable

# kernel name -> (layout, cuSPARSE's algorithm, rows in a slice)
ALGORITHMS = {
    "cusparse_csr_alg1": ("csr", "CSR_ALG1", 0),
    "cusparse_csr_alg2": ("csr", "CSR_ALG2", 0),
    "cusparse_coo_alg1": ("coo", "COO_ALG1", 0),
    "cusparse_coo_alg2": ("coo", "COO_ALG2", 0),
    **{f"cusparse_sell{rows}_alg1": ("sell", "SELL_ALG1", rows) for rows in (8, 32, 128)},
}
# Far looser than the limit on our own formats, so that the baseline keeps every algorithm that could win.
_MAX_SELL_PADDING = 12


class VendorSpmv:
    def __init__(self, device: Device, matrix: Csr, dtype: str, kernel: str) -> None:
        layout, self._algorithm, slice_rows = ALGORITHMS[kernel]
        if not 0 < matrix.nnz <= matrix.shape[0] * matrix.shape[1]:
            raise Unsuitable("cuSPARSE needs at least one entry, and no more than the matrix has positions")
        sizes: tuple[int, ...] = (*matrix.shape, matrix.nnz)
        if layout == "sell":
            arrays = _sliced_ell(matrix, dtype, slice_rows)
            sizes += (len(arrays[1]), slice_rows)
        else:
            rows = matrix.indptr if layout == "csr" else matrix.entry_rows().astype("int32")
            arrays = [rows, matrix.indices, matrix.values_as(dtype)]
        self._device, self._shape, self._dtype, self._layout, self._sizes = device, matrix.shape, dtype, layout, sizes
        self._arrays = [device.keep(array) for array in arrays]
        self._spare: cusparse.Spmv | None = self._prepare()
        self._by_stream: dict[int, cusparse.Spmv] = {}
        self.size_bytes = sum(array.nbytes for array in self._arrays) + self._spare.buffer.nbytes

    def _prepare(self) -> cusparse.Spmv:
        addresses = [self._device.address(array) for array in self._arrays]
        descriptor = cusparse.describe_matrix(self._layout, self._sizes, addresses, self._dtype)
        return cusparse.Spmv(self._device, descriptor, self._shape, self._dtype, self._algorithm)

    def __call__(self, stream: int, *operands: Any) -> None:
        if stream not in self._by_stream:
            spare, self._spare = self._spare, None
            with self._device.setup_beside(stream):
                self._by_stream[stream] = spare or self._prepare()
        self._by_stream[stream](stream, *operands)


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
