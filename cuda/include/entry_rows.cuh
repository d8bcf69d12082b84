// A walk for kernels whose entries each have a whole row of numbers, in an array that is in the caller's order.
#pragma once
#include "entries.cuh"

template <int count, typename Step>
__device__ __forceinline__ void walk_columns(const int* columns, int begin, int end, Step step) {
    walk_entries<count, false>(columns, begin, end, [](int) { return sum_t(0); }, step);
}

// Where the caller has a batch's k-th entry. It is negative past the group's last entry.
template <int count>
__device__ __forceinline__ int position_of(const int* order, const Batch<count>& batch, int k) {
    return batch.column[k] < 0 ? -1 : permuted ? __ldg(order + batch.first + k) : batch.first + k;
}
