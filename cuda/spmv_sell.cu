// Sliced ELL SpMV. A slice is one warp's rows, padded to the longest of them and stored step by step,
// 32 slots a step. A column is a 16-bit offset from the slice's lowest column. Slices that span
// more than 16 bits keep the upper halves in a second array.
//
// block_size       threads in a block
// lanes_per_row    lanes that share a row; a slice has 32 / lanes_per_row rows
// slices_per_warp  slices that a warp works on at once, for very short rows
// unroll           steps in flight
#include "spmv_output.cuh"
#include "stored_values.cuh"
#include "warp.cuh"

constexpr int rows_per_slice = warp_size / lanes_per_row;
constexpr unsigned padding_half = 0xffffu, padding = 0xffffffffu;

// slices[s] is (first step, steps, lowest column, first step in high_halves or -1).
extern "C" __global__ void __launch_bounds__(block_size)
spmv_sell(int rows, int slice_count, const int4* __restrict__ slices,
          const unsigned short* __restrict__ low_halves, const unsigned short* __restrict__ high_halves,
          const stored_t* __restrict__ values, const value_t* __restrict__ x, OUTPUT_PARAMETERS) {
    const int lane = threadIdx.x % warp_size;
    const unsigned first = (blockIdx.x * (block_size / warp_size) + threadIdx.x / warp_size) * slices_per_warp;

    int4 slice[slices_per_warp];
    value_t sum[slices_per_warp] = {};
    int steps = 0;
#pragma unroll
    for (int s = 0; s < slices_per_warp; s++) {
        slice[s] = first + s < unsigned(slice_count) ? __ldg(slices + first + s) : int4{0, 0, 0, -1};
        steps = max(steps, slice[s].y);
    }

#pragma unroll 1
    for (int step = 0; step < steps; step += unroll) {
        unsigned low[slices_per_warp][unroll], high[slices_per_warp][unroll];
        stored_t weight[slices_per_warp][unroll];
        value_t operand[slices_per_warp][unroll];
#pragma unroll
        for (int s = 0; s < slices_per_warp; s++) {
            const long long at = (long long)(slice[s].x + step) * warp_size + lane;
            const long long high_at = (long long)(slice[s].w + step) * warp_size + lane;
#pragma unroll
            for (int k = 0; k < unroll; k++) {
                const bool inside = step + k < slice[s].y;
                low[s][k] = inside ? __ldg(low_halves + at + k * warp_size) : padding_half;
                high[s][k] = inside && slice[s].w >= 0 ? __ldg(high_halves + high_at + k * warp_size) : padding_half;
                weight[s][k] = weighted && inside ? __ldg(values + at + k * warp_size) : stored_t(0);
            }
        }
#pragma unroll
        for (int s = 0; s < slices_per_warp; s++) {
#pragma unroll
            for (int k = 0; k < unroll; k++) {
                const unsigned both = low[s][k] | high[s][k] << 16;
                const unsigned offset = slice[s].w >= 0 ? both : low[s][k];
                operand[s][k] = both != padding ? __ldg(x + (slice[s].z + offset)) : value_t(0);
            }
        }
#pragma unroll
        for (int s = 0; s < slices_per_warp; s++) {
#pragma unroll
            for (int k = 0; k < unroll; k++) sum[s] += value_of(weight[s][k], values) * operand[s][k];
        }
    }

    Output output = OUTPUT;
#pragma unroll
    for (int s = 0; s < slices_per_warp; s++) {
        const value_t total = group_sum<lanes_per_row>(sum[s]);
        const unsigned row = (first + s) * rows_per_slice + lane / lanes_per_row;
        if (lane % lanes_per_row == 0 && row < unsigned(rows)) output.store(row, total);
    }
    output.finish();
}
