// Neighbouring values that move in one instruction.
#pragma once

template <int count>
struct alignas(count * sizeof(value_t)) Packed {
    value_t item[count];
};

// `vector` is 1 where rows do not start on 16 bytes.
using Pack = Packed<vector>;

template <typename P = Pack>
__device__ __forceinline__ P load(const value_t* from) { return *(const P*)from; }

template <typename P>
__device__ __forceinline__ void store(value_t* to, P pack) { *(P*)to = pack; }

__device__ constexpr int least(int a, int b) { return a < b ? a : b; }
__device__ constexpr int tiles_in(int extent, int tile) { return (extent + tile - 1) / tile; }

// The nearest index in 0 .. extent - 1. Loading from there needs no branch, and what it yields is never used.
__device__ __forceinline__ long long clamped(int index, int extent) { return min(max(index, 0), extent - 1); }
