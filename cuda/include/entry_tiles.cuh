// SpMV balanced by entries: every warp takes a span of equal tiles, whatever the row lengths.
// The top bit of an entry's code marks the end of its row, so no row pointers are read.
//
// block_size      threads in a block
// items_per_lane  consecutive entries that a lane sums
// staged_output   row sums pass through shared memory, so that y is written in whole lines
// cached_columns  x at this many of the most used columns is kept in shared memory; blocks then
//                 stay resident, and their spans are long
// narrow_columns  codes are stored in 16 bits
//
// Without its top bit a code is 0 for "nothing" (an empty row, or padding), 1 .. cached_columns for
// a cached column, and cached_columns + 1 + c for column c.
#pragma once
#include "split_rows.cuh"
#include "spmv_output.cuh"
#include "stored_values.cuh"

using code_t = Select<narrow_columns != 0, unsigned short, unsigned>::type;
constexpr unsigned ends_row = 1u << (8 * sizeof(code_t) - 1);
constexpr int warps_per_block = block_size / warp_size;
constexpr int tile_size = warp_size * items_per_lane;

extern __shared__ value_t cached_x[];

__device__ __forceinline__ value_t gather(const value_t* __restrict__ x, unsigned code) {
    if (code > cached_columns) return __ldg(x + (code - cached_columns - 1));
    return cached_columns ? cached_x[code] : value_t(0);
}

__device__ __forceinline__ int inclusive_count(int count, int lane) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
        const int below = __shfl_up_sync(whole_warp, count, distance);
        if (lane >= distance) count += below;
    }
    return count;
}

// Adds to each lane's unfinished sum those of the lanes below it, back to the last lane that ends a row.
__device__ __forceinline__ value_t running_sum(value_t open, unsigned lanes_with_ends, int lane) {
    const int reach = lane - (31 - __clz((lanes_with_ends | 1) & (whole_warp >> (31 - lane))));
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
        const value_t below = __shfl_up_sync(whole_warp, open, distance);
        if (distance <= reach) open += below;
    }
    return open;
}

// A span's head is a row that began before it, and its tail a row that begins in it and goes on.
// shared_rows[s] is (the head's first slot, its pieces or 0, this span's slot, the tail's pieces or 0).
// The tail's slots follow the head's. row_of(r) is the caller's row for the r-th stored one.
template <typename RowOf>
__device__ __forceinline__ void sum_tiles(int tile_count, int span_tiles, const code_t* __restrict__ codes,
                                          const stored_t* __restrict__ values, const int* __restrict__ first_rows,
                                          const int4* __restrict__ shared_rows, const int* __restrict__ popular_columns,
                                          const SplitRows split, const value_t* __restrict__ x, Output output, RowOf row_of) {
    __shared__ value_t stages[staged_output ? warps_per_block * tile_size : 1];
    const int lane = threadIdx.x % warp_size, warp = threadIdx.x / warp_size, span = blockIdx.x * warps_per_block + warp;

    if constexpr (cached_columns > 0) {
#pragma unroll 8
        for (int slot = threadIdx.x; slot < cached_columns; slot += block_size)
            cached_x[slot + 1] = __ldg(x + __ldg(popular_columns + slot));
        if (threadIdx.x == 0) cached_x[0] = 0;
        __syncthreads();
    }
    if (span * span_tiles < tile_count) {
        const int4 shared = __ldg(shared_rows + span);
        const int head_row = __ldg(first_rows + span), end = min((span + 1) * span_tiles, tile_count);
        const int head_pieces = shared.y, head_slot = shared.z, tail_pieces = shared.w, tail_slot = shared.z + 1;
        const int my_pieces = lane == 0 ? head_pieces : lane == 1 ? tail_pieces : 0;
        int ticket = 0, first_row = head_row, tile = span * span_tiles;
        value_t carried = 0;
#pragma unroll 1
        do {
            const long long start = (long long)tile * tile_size + lane;
            unsigned code[items_per_lane];
            stored_t weight[items_per_lane];
            value_t product[items_per_lane];
#pragma unroll
            for (int k = 0; k < items_per_lane; k++) {
                code[k] = __ldcs(codes + start + k * warp_size);
                weight[k] = weighted ? __ldcs(values + start + k * warp_size) : stored_t(0);
            }
            const bool is_last = !cached_columns || tile + 1 == end, is_in_head = head_pieces && first_row == head_row;
            if (is_last && my_pieces) ticket = split.draw_ticket(lane == 0 ? shared.x : tail_slot, my_pieces);

            int ends = 0;
#pragma unroll
            for (int k = 0; k < items_per_lane; k++) {
                product[k] = value_of(weight[k], values) * gather(x, code[k] & ~ends_row);
                ends += code[k] >= ends_row;
            }
            const int ends_so_far = inclusive_count(ends, lane);
            const int rows_ended = __shfl_sync(whole_warp, ends_so_far, warp_size - 1);
            int row = ends_so_far - ends, target = ends ? row_of(first_row + row) : 0;  // early, as it may be a load

            if (cached_columns && lane == 0) product[0] += carried;
            value_t open = 0;
#pragma unroll
            for (int k = 0; k < items_per_lane; k++) open = code[k] >= ends_row ? value_t(0) : open + product[k];
            open = running_sum(open, __ballot_sync(whole_warp, ends), lane);
            if (is_last && lane == warp_size - 1 && (tail_pieces || (is_in_head && !rows_ended)))
                split.publish(tail_pieces ? tail_slot : head_slot, open);

            value_t* stage = stages + (staged_output ? warp * tile_size : 0);
            carried = __shfl_sync(whole_warp, open, lane + warp_size - 1);
            value_t sum = lane ? carried : 0;
#pragma unroll
            for (int k = 0; k < items_per_lane; k++) {
                sum += product[k];
                if (code[k] < ends_row) continue;
                if (row == 0 && is_in_head) split.publish(head_slot, sum);
                else if (staged_output) stage[row] = sum;
                else output.store(target, sum);
                sum = 0;
                if (++row < ends_so_far) target = row_of(first_row + row);
            }
            if constexpr (staged_output) {
                __syncwarp();
                for (row = lane + is_in_head; row < rows_ended; row += warp_size) output.store(row_of(first_row + row), stage[row]);
                __syncwarp();
            }
            first_row += rows_ended;
        } while (cached_columns && ++tile < end);

        const unsigned collects = __ballot_sync(whole_warp, ticket == my_pieces - 1);
#pragma unroll 1
        for (int tail = 0; tail < 2; tail++) {
            if (!(collects >> tail & 1)) continue;
            const value_t sum = split.collect(tail ? tail_slot : shared.x, tail ? tail_pieces : head_pieces, lane);
            if (lane == 0) output.store_shared(row_of(tail ? first_row : head_row), sum);
        }
    }
    output.finish();
}
