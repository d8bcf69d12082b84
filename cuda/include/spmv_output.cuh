// The last step of every SpMV kernel: y = alpha * (A x) + beta * y.
//
// A solver compiles the same kernel with `inner_products`. It then writes y = A x, adds partner . y to the first of two
// exact sums, and if there are two inner products, y . y to the second. The whole block must reach `finish`.
#pragma once
#include "warp.cuh"

#if inner_products
#include "exact_sums.cuh"

#define OUTPUT_PARAMETERS value_t* y, const value_t* partner, ExactSum* sums
#define OUTPUT Output{y, partner, sums, {}}

struct Output {
    value_t* y;
    const value_t* partner;
    ExactSum* sums;
    double terms[inner_products];

    __device__ __forceinline__ double term(int index, unsigned row, value_t sum) const {
        return double(sum) * double(index ? sum : __ldg(partner + row));
    }

    __device__ __forceinline__ void store(unsigned row, value_t sum) {
#pragma unroll
        for (int index = 0; index < inner_products; index++) terms[index] += term(index, row, sum);
        y[row] = sum;
    }

    // For a row that another thread may end next time, which would change the rounding of a block's terms.
    __device__ __forceinline__ void store_shared(unsigned row, value_t sum) const {
        for (int index = 0; index < inner_products; index++) sums[index].add(term(index, row, sum));
        y[row] = sum;
    }

    __device__ __forceinline__ void finish() const { add_from_block<1>(sums, terms); }
};
#else
#define OUTPUT_PARAMETERS value_t* y, value_t alpha, value_t beta
#define OUTPUT Output{y, alpha, beta}

struct Output {
    value_t* y;
    value_t alpha, beta;

    // With beta == 0 the old y is never read: it may hold NaN.
    __device__ __forceinline__ void store(unsigned row, value_t sum) const {
        y[row] = beta == 0 ? alpha * sum : alpha * sum + beta * y[row];
    }

    __device__ __forceinline__ void store_shared(unsigned row, value_t sum) const { store(row, sum); }
    __device__ __forceinline__ void finish() const {}
};
#endif
