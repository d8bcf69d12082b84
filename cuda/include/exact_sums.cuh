// Sums that blocks add to in any order, and that still come out with the same bits every time.
//
// A sum is a fixed-point number that is wide enough for every double. Each limb of 34 bits has a word of its own, so
// adding needs no carry, only integer atomics. It is read in a later launch. Its copies keep those atomics apart.
#pragma once
#include "warp.cuh"

struct ExactSum {
    static constexpr int copies = 4, limbs = 64, limb_bits = 34, parts = 3, least_exponent = -1075;
    unsigned long long limb[copies][limbs];

    // A term reaches into three limbs. One that is not finite counts in the last limb, which overflows a double.
    __device__ __forceinline__ void add_part(double term, int part) {
        const unsigned long long bits = __double_as_longlong(term), one = 1;
        const int field = bits >> 52 & 2047, exponent = max(field, 1), shift = exponent % limb_bits;
        const unsigned long long whole = (bits & (one << 52) - 1) | (field ? one << 52 : 0);
        const unsigned long long moved = part ? whole >> (limb_bits - shift) >> limb_bits * (part - 1) : whole << shift;
        const unsigned long long digit = moved & (one << limb_bits) - 1;
        unsigned long long* own = limb[blockIdx.x % copies];
        if (field == 2047) atomicAdd(own + limbs - 1, one);
        else if (digit) atomicAdd(own + exponent / limb_bits + part, term < 0 ? 0 - digit : digit);
    }

    __device__ __forceinline__ void add(double term) {
        for (int part = 0; part < parts; part++) add_part(term, part);
    }

    // The whole warp calls this, and every lane gets the sum.
    __device__ __forceinline__ double total() const {
        double sum = 0;
#pragma unroll
        for (int half = 0; half < limbs / warp_size; half++) {
            const int place = half * warp_size + threadIdx.x % warp_size;
            unsigned long long word = 0;
#pragma unroll
            for (int copy = 0; copy < copies; copy++) word += __ldcg(&limb[copy][place]);
            if (word) sum += ldexp(double((long long)word), place * limb_bits + least_exponent);
        }
        return group_sum<warp_size>(sum);
    }
};

// Adds the first `used` of each thread's terms to sums[term * interleaved + thread % interleaved].
// The whole block calls this, and must pass a barrier before it does so again.
template <int interleaved, int count>
__device__ __forceinline__ void add_from_block(ExactSum* sums, const double (&terms)[count], int used = count) {
    __shared__ double of_warps[block_size / warp_size][count * interleaved];
    const int lane = threadIdx.x % warp_size;
#pragma unroll
    for (int index = 0; index < count; index++) {
        if (index >= used) break;
        double term = terms[index];
#pragma unroll
        for (int distance = warp_size / 2; distance >= interleaved; distance /= 2)
            term += __shfl_xor_sync(whole_warp, term, distance);
        if (lane < interleaved) of_warps[threadIdx.x / warp_size][index * interleaved + lane] = term;
    }
    __syncthreads();
    for (int job = threadIdx.x; job < used * interleaved * ExactSum::parts; job += block_size) {
        double term = 0;
#pragma unroll
        for (int warp = 0; warp < block_size / warp_size; warp++) term += of_warps[warp][job / ExactSum::parts];
        sums[job / ExactSum::parts].add_part(term, job % ExactSum::parts);
    }
}
