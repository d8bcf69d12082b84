// SpMV on a symmetric matrix's main and upper diagonals. A row finds its lower entries in earlier rows, in the caches.
//
// block_size  threads in a block, one for each row
// unroll      diagonals that a thread has in flight, each with its mirror image
#include "padding.cuh"
#include "spmv_output.cuh"
#include "stored_values.cuh"

// slots[d * pitch + r] is the value in row r and column r + offsets[d].
extern "C" __global__ void __launch_bounds__(block_size)
spmv_half_dia(int rows, int diagonals, int pitch, const int* __restrict__ offsets, const stored_t* __restrict__ slots,
              const value_t* __restrict__ x, OUTPUT_PARAMETERS) {
    const unsigned row = blockIdx.x * block_size + threadIdx.x;
    value_t sum = 0;
#pragma unroll 1
    for (int first = 0; first < diagonals && row < unsigned(rows); first += unroll) {
        stored_t slot[2 * unroll];
        value_t operand[2 * unroll];
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            const unsigned offset = first + k < diagonals ? __ldg(offsets + first + k) : rows;
            const stored_t* diagonal = slots + (long long)(first + k) * pitch;
            const bool has_upper = row + offset < unsigned(rows), has_lower = offset && offset <= row;
            slot[2 * k] = has_upper ? __ldg(diagonal + row) : stored_t(0);
            operand[2 * k] = has_upper ? __ldg(x + row + offset) : value_t(0);
            slot[2 * k + 1] = has_lower ? __ldg(diagonal + (row - offset)) : stored_t(0);
            operand[2 * k + 1] = has_lower ? __ldg(x + (row - offset)) : value_t(0);
        }
#pragma unroll
        for (int k = 0; k < 2 * unroll; k++) sum += value_of(slot[k], slots) * (is_entry(slot[k]) ? operand[k] : value_t(0));
    }
    Output output = OUTPUT;
    if (row < unsigned(rows)) output.store(row, sum);
    output.finish();
}
