// Per-entry arrays, and a group's walk along a row's entries.
#pragma once
#include "numbers.cuh"

// Where one head's number for a stored entry lies in the caller's [entries, heads] array.
struct EntryIndex {
    const int* order;
    int heads;
    unsigned head;

    __device__ __forceinline__ long long operator()(int entry) const {
        const long long position = permuted ? __ldg(order + entry) : entry;
        return many_heads ? position * heads + head : position;
    }
};

template <int unroll>
struct Batch {
    int first;           // entry
    int column[unroll];  // negative past the group's last entry
    sum_t number[unroll];
};

// Calls step(batch) for every `unroll` of the entries begin .. end - 1. The lanes fetch an entry each,
// one round ahead, with number_of(entry) if `with_numbers`, and pass them round. The whole warp calls this.
template <int unroll, bool with_numbers, typename Column, typename NumberOf, typename Step>
__device__ __forceinline__ void walk_entries(const Column* columns, int begin, int end, NumberOf number_of, Step step) {
    static_assert(unroll <= lanes, "a batch comes from one round of fetches");
    const int longest = __reduce_max_sync(whole_warp, end - begin);

    int next_column;
    sum_t next_number = 0;
    const auto fetch = [&](int done) {
        const int offset = done + threadIdx.x % lanes;
        next_column = offset < end - begin ? int(__ldg(columns + begin + offset)) : -1;
        if constexpr (with_numbers) next_number = offset < end - begin ? number_of(begin + offset) : sum_t(0);
    };
    fetch(0);
#pragma unroll 1
    for (int done = 0; done < longest; done += lanes) {
        const int column = next_column;
        const sum_t number = next_number;
        fetch(done + lanes);
#pragma unroll 1
        for (int lane = 0; lane < lanes; lane += unroll) {
            if (unroll < lanes && done + lane >= longest) break;
            Batch<unroll> batch;
            batch.first = unsigned(begin) + done + lane;
#pragma unroll
            for (int k = 0; k < unroll; k++) {
                batch.column[k] = lanes > 1 ? __shfl_sync(whole_warp, column, lane + k, lanes) : column;
                batch.number[k] = with_numbers && lanes > 1 ? __shfl_sync(whole_warp, number, lane + k, lanes) : number;
            }
            step(batch);
        }
    }
}
