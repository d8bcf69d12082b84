// Dot products of dense rows, `unroll` at a time. `wide` says that a row is wider than one tile.
#pragma once
#include "dense_rows.cuh"
#include "entries.cuh"

using Dots = Sums<unroll>;

template <typename Left>
__device__ __forceinline__ void add_dot(sum_t& dot, const Left& left, const RowPart& right) {
#pragma unroll
    for (int i = 0; i < items; i++) dot += left[i] * right[i];
}

// Adds what lies beyond the first tile.
__device__ __forceinline__ void add_wide_dot(sum_t& dot, const DenseRows& q, int row, const DenseRows& k, int column,
                                             int width) {
    if constexpr (wide) {
        if (column < 0) return;
        for (int done = tile; done < width; done += tile)
            add_dot(dot, q.shifted(done).load(row), k.shifted(done).load(column));
    }
}

// The first tile of one row of q, which stays in registers for all of that row's entries.
struct Query {
    sum_t item[items];
    RowPart parts[unroll] = {};

    __device__ __forceinline__ explicit Query(const RowPart& part) {
#pragma unroll
        for (int i = 0; i < items; i++) item[i] = part[i];
    }

    // This lane's share of each product. Past the last entry it means nothing.
    template <typename Rows>
    __device__ __forceinline__ Dots times(const Rows& keys, const Batch<unroll>& batch) {
        Dots dots = Dots::filled(0);
#pragma unroll
        for (int k = 0; k < unroll; k++) keys.refill(parts[k], batch.column[k]);
#pragma unroll
        for (int k = 0; k < unroll; k++) add_dot(dots.word[k], item, parts[k]);
        return dots;
    }
};

// Adds up the lanes' shares and stores those of entries first .. end - 1. Each exchange halves the
// products that a lane is left with, so `unroll` of them cost about one shuffle each.
__device__ __forceinline__ void store_dots(Dots dots, unsigned first, unsigned end, entry_t* scores,
                                           const EntryIndex& index) {
    constexpr int lanes_per_dot = lanes / unroll;
#pragma unroll
    for (int half = unroll / 2; half > 0; half /= 2) {
        const bool upper = lane_in_group() & half * lanes_per_dot;
#pragma unroll
        for (int k = 0; k < unroll / 2; k++) {
            if (k >= half) continue;
            const sum_t low = dots.word[k], high = dots.word[k + half];
            dots.word[k] = (upper ? high : low) + __shfl_xor_sync(whole_warp, upper ? low : high, half * lanes_per_dot);
        }
    }
    const sum_t dot = group_sum<lanes_per_dot>(dots.word[0]);
    const unsigned entry = first + lane_in_group() / lanes_per_dot;
    if (lane_in_group() % lanes_per_dot == 0 && entry < end) assign(scores[index(entry)], dot);
}

struct NoNumber {
    __device__ __forceinline__ sum_t operator()(int) const { return 0; }
};
