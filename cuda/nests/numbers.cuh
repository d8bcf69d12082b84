// The types and the arithmetic that generated loop nests use, on the host and on the GPU.
#pragma once

using int8 = signed char;
using uint8 = unsigned char;
using uint16 = unsigned short;
using int64 = long long;
using uint64 = unsigned long long;

#define NEST_FUNCTION __host__ __device__ __forceinline__ constexpr auto
template <typename A, typename B> NEST_FUNCTION least(A a, B b) { return b < a ? b : a; }
template <typename A, typename B> NEST_FUNCTION most(A a, B b) { return b > a ? b : a; }
// The divisor is positive.
template <typename A, typename B> NEST_FUNCTION floor_div(A a, B b) { return a / b - (a % b < 0); }
template <typename A, typename B> NEST_FUNCTION ceil_div(A a, B b) { return a / b + (a % b > 0); }
#undef NEST_FUNCTION

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000); }
__device__ __forceinline__ float not_a_number() { return __uint_as_float(0x7fffffff); }

// Takes the fastest coordinate, of `count` values, out of a flat number.
template <typename Flat> __device__ __forceinline__ int take(Flat& flat, int count) {
    const Flat rest = flat / Flat(most(count, 1));
    const int taken = flat - rest * most(count, 1);
    flat = rest;
    return taken;
}

// Calls work(i, j) for this thread's points of a block's tile.
template <int tile_i, int tile_j, int threads, typename Work>
__device__ __forceinline__ void for_tile(int first_i, int first_j, Work work) {
    constexpr int across = least(tile_j, threads), down = threads / across;
    static_assert(tile_j % across == 0 && tile_i % down == 0, "the threads must tile the block");
#pragma unroll
    for (int i = 0; i < tile_i; i += down)
#pragma unroll
        for (int j = 0; j < tile_j; j += across)
            work(first_i + i + int(threadIdx.x / across), first_j + j + int(threadIdx.x % across));
}
