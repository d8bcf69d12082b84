// Warp-level helpers shared by all kernels.
#pragma once

constexpr int warp_size = 32;
constexpr unsigned whole_warp = 0xffffffffu;

// Sums over aligned groups of `lanes` lanes. Every lane of the warp must call it.
template <int lanes, typename T>
__device__ __forceinline__ T group_sum(T value) {
#pragma unroll
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(whole_warp, value, distance);
    return value;
}

template <bool condition, typename Yes, typename No> struct Select { using type = Yes; };
template <typename Yes, typename No> struct Select<false, Yes, No> { using type = No; };
