// What the SpMM kernels share: an entry's weight, and the sum, mean, maximum or minimum of weighted rows.
#pragma once
#include "dense_rows.cuh"
#include "entries.cuh"

using RowSums = Sums<items>;
constexpr bool has_weights = weighted || given;

struct Weights {
    const value_t* stored;
    const entry_t* passed;
    EntryIndex index;

    __device__ __forceinline__ sum_t operator()(int entry) const {
        return given ? widen(passed[index(entry)]) : widen(stored[entry]);
    }
};

__device__ __forceinline__ RowSums no_rows() {
    return RowSums::filled(maximum ? minus_infinity() : minimum ? -minus_infinity() : sum_t(0));
}

// A maximum or minimum keeps NaN, as a sum does.
__device__ __forceinline__ sum_t combined(sum_t a, sum_t b) {
    return !maximum && !minimum ? a + b : (maximum ? b > a : b < a) || b != b ? b : a;
}

struct MergeRows {
    __device__ __forceinline__ void operator()(RowSums& sums, const RowSums& other) const {
#pragma unroll
        for (int i = 0; i < items; i++) sums.word[i] = combined(sums.word[i], other.word[i]);
    }
};

__device__ __forceinline__ void add_row(RowSums& sums, int column, sum_t weight, const RowPart& part) {
    if (column < 0) return;
#pragma unroll
    for (int i = 0; i < items; i++) sums.word[i] = combined(sums.word[i], has_weights ? weight * part[i] : part[i]);
}

// The rows of `x` that entries begin .. end - 1 name. The whole warp calls this.
template <typename Column, typename Rows>
__device__ __forceinline__ RowSums gather_rows(const Column* columns, int begin, int end, const Weights& weights,
                                               const Rows& x) {
    RowSums sums = no_rows();
    RowPart parts[unroll] = {};
    walk_entries<unroll, has_weights>(columns, begin, end, weights, [&](const Batch<unroll>& batch) {
#pragma unroll
        for (int k = 0; k < unroll; k++) x.refill(parts[k], batch.column[k]);
#pragma unroll
        for (int k = 0; k < unroll; k++) add_row(sums, batch.column[k], batch.number[k], parts[k]);
    });
    return sums;
}

__device__ __forceinline__ void finish_row(const DenseRows& y, int row, RowSums sums, const int* row_starts) {
    const int length = mean || maximum || minimum ? __ldg(row_starts + row + 1) - __ldg(row_starts + row) : 1;
    if (!length) sums = RowSums::filled(0);
    if constexpr (mean) {
#pragma unroll
        for (int i = 0; i < items; i++) sums.word[i] /= max(length, 1);
    }
    y.store(row, sums.word, 1);
}
