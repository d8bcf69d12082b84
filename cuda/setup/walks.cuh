// Loops, searches and a hash for the kernels that set a matrix up.
#pragma once

using Word = unsigned long long;

__device__ __forceinline__ Word mixed(Word word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
    word = (word ^ word >> 27) * 0x94D049BB133111EBull;
    return word ^ word >> 31;
}

// Calls step(i) once in the grid for every i below `count`.
template <typename Step>
__device__ __forceinline__ void for_each(long long count, Step step) {
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (long long)gridDim.x * blockDim.x)
        step(int(i));
}

// The first i below `count` for which a condition that never turns false again holds, or else `count`.
template <typename Condition>
__device__ __forceinline__ int first_where(int count, Condition holds) {
    int low = 0;
    while (low < count) {
        const int middle = low + (count - low) / 2;
        if (holds(middle)) count = middle;
        else low = middle + 1;
    }
    return low;
}
