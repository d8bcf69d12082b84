// What ELL and ELL-R share, with the parameters of Demek and Filipovic.
//
// block_size       threads in a block
// threads_per_row  threads that share a row; they lie in different warps, so loads stay coalesced
// prefetch_factor  columns loaded before their values and x; 0 takes one entry at a time
// special_loads    columns and values bypass the L1 cache
// disable_unroll   forbids the compiler to unroll the loop over a row
//
// Entry j of row r is at j * pitch + r. Padding has a negative column.
#pragma once
#include "spmv_output.cuh"
#include "stored_values.cuh"
#include "warp.cuh"

constexpr int rows_per_block = block_size / threads_per_row;
constexpr int batch = prefetch_factor ? prefetch_factor : 1;
static_assert(rows_per_block >= warp_size, "a warp must cover 32 different rows");

template <typename T>
__device__ __forceinline__ T load(const T* address) { return special_loads ? __ldcv(address) : *address; }

struct EllRow {
    const int* columns;
    const stored_t* values;
    const value_t* x;
    long long pitch;

    __device__ __forceinline__ static unsigned index() {
        return blockIdx.x * rows_per_block + threadIdx.x % rows_per_block;
    }

    // Adds this thread's next batch, from entry `first`. Returns whether its last slot held an entry.
    __device__ __forceinline__ bool add(int first, int length, value_t& sum) const {
        int column[batch];
        stored_t weight[batch];
        value_t operand[batch];
#pragma unroll
        for (int k = 0; k < batch; k++) {
            const int entry = first + k * threads_per_row;
            column[k] = entry < length ? load(columns + entry * pitch + index()) : -1;
            weight[k] = weighted && entry < length ? load(values + entry * pitch + index()) : stored_t(0);
        }
#pragma unroll
        for (int k = 0; k < batch; k++) operand[k] = column[k] >= 0 ? __ldg(x + column[k]) : value_t(0);
#pragma unroll
        for (int k = 0; k < batch; k++) sum += value_of(weight[k], values) * operand[k];
        return column[batch - 1] >= 0;
    }

    // This thread's share of the row's first `length` slots.
    template <bool stop_at_padding>
    __device__ __forceinline__ value_t dot(int length) const {
        value_t sum = 0;
        int entry = threadIdx.x / rows_per_block;
        if constexpr (disable_unroll) {
#pragma unroll 1
            for (; entry < length; entry += batch * threads_per_row)
                if (!add(entry, length, sum) && stop_at_padding) break;
        } else {
            for (; entry < length; entry += batch * threads_per_row)
                if (!add(entry, length, sum) && stop_at_padding) break;
        }
        return sum;
    }
};

// Joins the shares of each row and writes it. The whole block calls this.
__device__ __forceinline__ void finish_rows(value_t sum, unsigned rows, Output output) {
    if constexpr (threads_per_row > 1) {
        __shared__ value_t shares[block_size];
        shares[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x < rows_per_block) {
#pragma unroll
            for (int other = 1; other < threads_per_row; other++) sum += shares[threadIdx.x + other * rows_per_block];
        }
    }
    if (threadIdx.x < rows_per_block && EllRow::index() < rows) output.store(EllRow::index(), sum);
    output.finish();
}
