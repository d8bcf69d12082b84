// A lane's share of a row's product with x, on CSR arrays. `narrow_columns` says that the indices have 16 bits.
#pragma once
#include "stored_values.cuh"

using column_t = Select<narrow_columns != 0, unsigned short, int>::type;

// The products of entries first, first + stride, ... before `end`.
template <int stride, int in_flight>
__device__ __forceinline__ value_t strided_dot(const column_t* __restrict__ columns,
                                               const stored_t* __restrict__ values,
                                               const value_t* __restrict__ x, int first, int end) {
    value_t sum = 0;
#pragma unroll 1
    for (int entry = first; entry < end; entry += stride * in_flight) {
        int column[in_flight];
        stored_t weight[in_flight];
        value_t operand[in_flight];
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const bool inside = entry + k * stride < end;
            column[k] = inside ? int(__ldg(columns + entry + k * stride)) : -1;
            weight[k] = weighted && inside ? __ldg(values + entry + k * stride) : stored_t(0);
        }
#pragma unroll
        for (int k = 0; k < in_flight; k++) operand[k] = column[k] >= 0 ? __ldg(x + column[k]) : value_t(0);
#pragma unroll
        for (int k = 0; k < in_flight; k++) sum += value_of(weight[k], values) * operand[k];
    }
    return sum;
}
