// ELL SpMV: every row is padded to the longest. See ell_rows.cuh for the shared parameters.
//
// break_at_padding  a thread stops at its row's first padding slot
#include "ell_rows.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
spmv_ell(int rows, int width, int pitch, const int* columns, const stored_t* values, const value_t* x,
         OUTPUT_PARAMETERS) {
    const int length = EllRow::index() < unsigned(rows) ? width : 0;
    const value_t sum = EllRow{columns, values, x, pitch}.dot<break_at_padding != 0>(length);
    finish_rows(sum, rows, OUTPUT);
}
