// Merges plain sums, for teams.cuh.
#pragma once
#include "numbers.cuh"

struct AddUp {
    template <int count>
    __device__ __forceinline__ void operator()(Sums<count>& sums, const Sums<count>& other) const {
#pragma unroll
        for (int i = 0; i < count; i++) sums.word[i] += other.word[i];
    }
};
