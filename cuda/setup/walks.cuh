// Loops and searches for the kernels that set a matrix up.
#pragma once

using Word = unsigned long long;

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
