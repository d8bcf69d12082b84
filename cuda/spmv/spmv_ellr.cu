// ELL-R SpMV: ELL with each row's length, so padding is never read. See ell_rows.cuh for the parameters.
#include "ell_rows.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
spmv_ellr(int rows, int pitch, const int* row_lengths, const int* columns, const stored_t* values,
          const value_t* x, OUTPUT_PARAMETERS) {
    const int length = EllRow::index() < unsigned(rows) ? row_lengths[EllRow::index()] : 0;
    const value_t sum = EllRow{columns, values, x, pitch}.dot<false>(length);
    finish_rows(sum, rows, OUTPUT);
}
