// What the two passes of a differentiable maximum or minimum share. An entry wins a feature if its product equals the
// result, and `shares`, which is packed, has for each result 1 / its winners.
#pragma once
#include "spmm_sums.cuh"
#include "teams.cuh"

// As the result would hold it.
__device__ __forceinline__ sum_t product_of(sum_t weight, sum_t item) {
    if constexpr (!has_weights) return item;
    value_t rounded;
    assign(rounded, weight * item);
    return widen(rounded);
}

struct alignas(vector * sizeof(sum_t) < 16 ? vector * sizeof(sum_t) : 16) SharePack {
    sum_t item[vector];
};

// This lane's first pack in a row.
__device__ __forceinline__ SharePack* shares_of(const sum_t* shares, int row, int heads, int width, const Place& place) {
    return (SharePack*)(shares + ((long long)row * heads + place.head) * width + place.first_feature) + lane_in_group();
}
