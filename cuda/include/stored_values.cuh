// A matrix's values in `stored_bytes` each, with no loss: as they are, as floats, or as codes of one byte.
// The values that the codes stand for lie just before the first code. setup/store_values.cu writes all three.
#pragma once
#include "warp.cuh"

using stored_t = Select<stored_bytes == 1, unsigned char, Select<stored_bytes == 4, float, double>::type>::type;
constexpr int code_count = 256;

// `values` is the start of the array that `stored` was loaded from.
__device__ __forceinline__ value_t value_of(stored_t stored, const stored_t* values) {
    if (!weighted) return 1;
    return stored_bytes == 1 ? __ldg((const value_t*)values - code_count + int(stored)) : value_t(stored);
}
