// A running softmax: word 0 is the largest score so far, and every other word is a sum weighted by
// exp(score - largest), of which word 1 is that of the weights alone.
//
// The largest starts at the lowest finite number, so scores of -inf weigh 0 and never make inf - inf.
#pragma once
#include "numbers.cuh"

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
// Gives zero for a subnormal result.
__device__ __forceinline__ float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

// Within one unit in the last place, for a normal number whose reciprocal is one too.
__device__ __forceinline__ float reciprocal(float total) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(total));
    return total;
}
#endif
__device__ __forceinline__ double reciprocal(double total) { return 1 / total; }

template <typename T> constexpr bool is_float16 = false;
template <> constexpr bool is_float16<Half> = true;

// A subnormal weight still counts where it is a result, or multiplies a large value. Squaring a root reaches those
// with one more instruction, where __expf takes three. No float16 is that small or that large.
template <bool may_be_subnormal = true>
__device__ __forceinline__ float exponential(float value) {
    constexpr float log2_e = 1.4426950408889634f;
    if constexpr (!may_be_subnormal || is_float16<value_t>) return power_of_two(value * log2_e);
    const float root = power_of_two(value * (log2_e / 2));
    return root * root;
}
template <bool may_be_subnormal = true>
__device__ __forceinline__ double exponential(double value) { return exp(value); }

// Without sums, a weight only adds to a total of at least 1.
template <int count> constexpr bool has_sums = count > 2;

// A NaN score is passed over here, and shows in the sums.
__device__ __forceinline__ sum_t larger(sum_t largest, sum_t score) { return fmax(largest, score); }

template <int count>
__device__ __forceinline__ Sums<count> no_scores() {
    Sums<count> state = Sums<count>::filled(0);
    state.word[0] = sizeof(sum_t) == 8 ? -1.7976931348623157e308 : -3.4028234663852886e38;
    return state;
}

// Takes in a batch of scores and replaces each by its weight. The caller adds to words 2 and up.
template <int count, int batch>
__device__ __forceinline__ void weigh(Sums<count>& state, Sums<batch>& scores) {
    sum_t largest = state.word[0];
#pragma unroll
    for (int k = 0; k < batch; k++) largest = larger(largest, scores.word[k]);
    const sum_t factor = exponential<has_sums<count>>(state.word[0] - largest);
    state.word[0] = largest;
#pragma unroll
    for (int i = 1; i < count; i++) state.word[i] *= factor;
#pragma unroll
    for (int k = 0; k < batch; k++) state.word[1] += scores.word[k] = exponential<has_sums<count>>(scores.word[k] - largest);
}

struct MergeScores {
    template <int count>
    __device__ __forceinline__ void operator()(Sums<count>& state, const Sums<count>& other) const {
        const sum_t largest = larger(state.word[0], other.word[0]);
        const sum_t mine = exponential<has_sums<count>>(state.word[0] - largest);
        const sum_t theirs = exponential<has_sums<count>>(other.word[0] - largest);
        state.word[0] = largest;
#pragma unroll
        for (int i = 1; i < count; i++) state.word[i] = state.word[i] * mine + other.word[i] * theirs;
    }
};

// A row with no weight gives zeros.
template <int count>
__device__ __forceinline__ sum_t normaliser(const Sums<count>& state) {
    return state.word[1] == 0 ? sum_t(0) : reciprocal(state.word[1]);
}
