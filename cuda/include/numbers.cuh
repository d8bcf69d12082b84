// The four value types, what they are summed in, and loads and stores of `vector` values at once.
#pragma once
#include "warp.cuh"

struct Half { unsigned short bits; };
struct Bfloat { unsigned short bits; };

using sum_t = Select<sizeof(value_t) == 8, double, float>::type;
// Between the stages of a pipeline, per-entry numbers keep the precision of a sum.
using entry_t = Select<inner != 0, sum_t, value_t>::type;

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
__device__ __forceinline__ float half_to_float(unsigned pair, bool upper) {
    float value;
    if (upper) asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(value) : "r"(pair));
    else asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low; }" : "=f"(value) : "r"(pair));
    return value;
}
__device__ __forceinline__ unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
__device__ __forceinline__ unsigned short float_to_bfloat(float value) {
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(Half value) { return half_to_float(value.bits, false); }
__device__ __forceinline__ float widen(Bfloat value) { return __uint_as_float(unsigned(value.bits) << 16); }

__device__ __forceinline__ void assign(double& to, double value) { to = value; }
__device__ __forceinline__ void assign(float& to, float value) { to = value; }
__device__ __forceinline__ void assign(Half& to, float value) { to.bits = float_to_half(value); }
__device__ __forceinline__ void assign(Bfloat& to, float value) { to.bits = float_to_bfloat(value); }

__device__ __forceinline__ sum_t minus_infinity() { return __uint_as_float(0xff800000u); }

template <int bytes> struct Bits;
template <> struct Bits<2> { using type = unsigned short; };
template <> struct Bits<4> { using type = unsigned; };
template <> struct Bits<8> { using type = uint2; };
template <> struct Bits<16> { using type = uint4; };

// `vector` neighbouring values, as they lie in memory.
union Pack {
    using bits_t = Bits<vector * sizeof(value_t)>::type;
    bits_t bits;
    value_t item[vector];
};

template <typename T>
__device__ __forceinline__ sum_t item_of(const Pack& pack, int i, const T*) { return widen(pack.item[i]); }

// Halves are read from their 32-bit word, which saves the shift that would take them out of it.
__device__ __forceinline__ unsigned pair_of(const Pack& pack, int i) { return ((const unsigned*)&pack.bits)[i / 2]; }
__device__ __forceinline__ sum_t item_of(const Pack& pack, int i, const Half*) {
    return vector > 1 ? half_to_float(pair_of(pack, i), i % 2) : widen(pack.item[0]);
}
__device__ __forceinline__ sum_t item_of(const Pack& pack, int i, const Bfloat*) {
    if (vector == 1) return widen(pack.item[0]);
    return __uint_as_float(i % 2 ? pair_of(pack, i) & 0xffff0000u : pair_of(pack, i) << 16);
}

// What one thread has summed so far. Threads, warps and blocks exchange it word by word.
template <int count>
struct Sums {
    static constexpr int size = count;
    sum_t word[count];

    __device__ __forceinline__ static Sums filled(sum_t value) {
        Sums sums;
#pragma unroll
        for (int i = 0; i < count; i++) sums.word[i] = value;
        return sums;
    }
};
