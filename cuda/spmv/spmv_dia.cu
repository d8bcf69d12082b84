// SpMV on stored diagonals, with the parameters of Demek and Filipovic.
//
// block_size       threads in a block
// prefetch_factor  (value, x) pairs loaded into registers before any is multiplied; 0 leaves it to the compiler
// prefetch_type    0 runs whole batches and then a plain loop; 1 masks the last batch and has no such loop
// special_loads    streaming loads for the values and read-only loads for x
// staged_offsets   the diagonals' offsets are read through shared memory
// rows_per_thread  rows of a thread, block_size apart
//
// Padding is -0.0 or the code 0, which no stored value is, so a NaN in x reaches only the rows that refer to it.
// A matrix without values stores one byte a slot: 1 for an entry and 0 for padding.
#include "spmv_output.cuh"
#include "stored_values.cuh"
#include "warp.cuh"

using slot_t = Select<weighted != 0, stored_t, unsigned char>::type;
constexpr int batch = prefetch_factor ? prefetch_factor : 1;

#include "padding.cuh"

struct Rows {
    unsigned first, rows, cols;
    const value_t* x;
    const stored_t* values;
    value_t sum[rows_per_thread];

    // Adds the first `available` of `count` diagonals. `slots` points at the first one's row 0.
    template <int count>
    __device__ __forceinline__ void add(const slot_t* slots, long long pitch, const int* offsets, int available) {
        slot_t slot[count][rows_per_thread];
        value_t operand[count][rows_per_thread];
#pragma unroll
        for (int d = 0; d < count; d++) {
#pragma unroll
            for (int r = 0; r < rows_per_thread; r++) {
                const unsigned row = first + r * block_size;
                const bool inside = d < available && row < rows;
                const slot_t* address = slots + d * pitch + row;
                slot[d][r] = !inside ? slot_t(0) : special_loads ? __ldcs(address) : *address;
                const unsigned column = inside ? row + offsets[d] : cols;
                operand[d][r] = column >= cols ? value_t(0) : special_loads ? __ldg(x + column) : x[column];
            }
        }
#pragma unroll
        for (int d = 0; d < count; d++) {
#pragma unroll
            for (int r = 0; r < rows_per_thread; r++)
                sum[r] += value_of(slot[d][r], values) * (is_entry(slot[d][r]) ? operand[d][r] : value_t(0));
        }
    }

    __device__ __forceinline__ void add_all(const slot_t* slots, long long pitch, const int* offsets, int diagonals) {
        int d = 0;
        if constexpr (prefetch_factor > 0) {
#pragma unroll 1
            for (; d + batch <= diagonals; d += batch) add<batch>(slots + d * pitch, pitch, offsets + d, batch);
        }
        if constexpr (prefetch_type == 1) {
            if (d < diagonals) add<batch>(slots + d * pitch, pitch, offsets + d, diagonals - d);
        } else {
            for (; d < diagonals; d++) add<1>(slots + d * pitch, pitch, offsets + d, 1);
        }
    }
};

// slots[d * pitch + r] is the value in row r and column r + offsets[d].
extern "C" __global__ void __launch_bounds__(block_size)
spmv_dia(int rows, int cols, int diagonals, int pitch, const int* __restrict__ offsets, const slot_t* slots,
         const value_t* x, OUTPUT_PARAMETERS) {
    Rows mine{blockIdx.x * block_size * rows_per_thread + threadIdx.x, unsigned(rows), unsigned(cols), x,
              (const stored_t*)slots, {}};

    if constexpr (staged_offsets) {
        __shared__ int staged[block_size];
        for (int done = 0; done < diagonals; done += block_size) {
            const int count = min(block_size, diagonals - done);
            if (done) __syncthreads();
            if (int(threadIdx.x) < count) staged[threadIdx.x] = offsets[done + threadIdx.x];
            __syncthreads();
            mine.add_all(slots + (long long)done * pitch, pitch, staged, count);
        }
    } else {
        mine.add_all(slots, pitch, offsets, diagonals);
    }

    Output output = OUTPUT;
#pragma unroll
    for (int r = 0; r < rows_per_thread; r++) {
        const unsigned row = mine.first + r * block_size;
        if (row < mine.rows) output.store(row, mine.sum[r]);
    }
    output.finish();
}
