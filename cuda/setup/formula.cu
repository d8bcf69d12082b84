// One of the formulas that multigrid/algebra.py describes. A group of `lanes` lanes takes each row of a CSR matrix.
//
// The declarations give `kind`, `value_t`, `result_t`, and the macros OPERANDS, STATEMENTS and RESULTS. `values` is null
// if they are all 1. For `sums` and `greatest`, each block writes its own results.
#include "walks.cuh"
#include "warp.cuh"

enum Kind { per_row, per_entry, sums, greatest };
constexpr int most_warps = 8;

template <typename A, typename B> __device__ __forceinline__ auto where(bool test, A a, B b) { return test ? a : b; }
template <typename A, typename B> __device__ __forceinline__ auto maximum(A a, B b) { return b > a || b != b ? b : a; }
template <typename A, typename B> __device__ __forceinline__ auto minimum(A a, B b) { return b < a ? b : a; }
__device__ __forceinline__ int hashed(int number) { return mixed(Word(number) + 1) >> 34; }

template <bool is_sum> __device__ __forceinline__ double joined(double a, double b) { return is_sum ? a + b : maximum(a, b); }

template <bool is_sum> __device__ __forceinline__ double over_lanes(double own, int lanes) {
    for (int distance = lanes / 2; distance; distance /= 2)
        own = joined<is_sum>(own, __shfl_xor_sync(whole_warp, own, distance));
    return own;
}

struct Entries {
    const int* __restrict__ columns;
    const value_t* __restrict__ values;
    int begin, end, lanes;

    template <typename Visit> __device__ __forceinline__ void each(Visit visit) const {
#pragma unroll 4
        for (int entry = begin; entry < end; entry += lanes) visit(entry, columns[entry], values ? double(values[entry]) : 1);
    }

    template <bool is_sum, typename Term> __device__ __forceinline__ double reduced(Term term) const {
        double own = is_sum ? 0 : -1;
        each([&](int entry, int column, double value) { own = joined<is_sum>(own, term(entry, column, value)); });
        return over_lanes<is_sum>(own, lanes);
    }
};

#define abs fabs
#define row_sum(...) entries.reduced<true>([&](int entry, int column, double value) { return double(__VA_ARGS__); })
#define row_max(...) entries.reduced<false>([&](int entry, int column, double value) { return double(__VA_ARGS__); })

extern "C" __global__ void formula(int row_count, int lanes, const int* __restrict__ row_starts,
                                   const int* __restrict__ row_columns, const value_t* __restrict__ row_values,
                                   result_t* __restrict__ results OPERANDS) {
    const int lane = threadIdx.x % lanes, groups = blockDim.x / lanes;
    double totals[result_count] = {};
    for (long long first_row = blockIdx.x * groups; first_row < row_count; first_row += gridDim.x * groups) {
        const bool is_inside = first_row + threadIdx.x / lanes < row_count;
        const int row = is_inside ? first_row + threadIdx.x / lanes : 0, i = row;
        const bool has_entries = row_starts && is_inside;
        const Entries entries{row_columns, row_values, has_entries ? row_starts[row] + lane : 0,
                              has_entries ? row_starts[row + 1] : 0, lanes};
#if is_per_entry
        entries.each([&](int entry, int column, double value) { STATEMENTS results[entry] = RESULTS; });
#else
        STATEMENTS
        const double of_row[] = {RESULTS};
        if (!is_inside || lane) continue;
        if (kind == per_row) results[row] = of_row[0];
        for (int each = 0; each < result_count; each++) totals[each] = joined<kind == sums>(totals[each], of_row[each]);
#endif
    }
    if constexpr (kind >= sums) {
        __shared__ double of_warps[result_count][most_warps];
        for (int each = 0; each < result_count; each++) {
            const double total = over_lanes<kind == sums>(totals[each], warp_size);
            if (threadIdx.x % warp_size == 0) of_warps[each][threadIdx.x / warp_size] = total;
        }
        __syncthreads();
        if (threadIdx.x >= result_count) return;
        double total = 0;
        for (int warp = 0; warp < most_warps; warp++) total = joined<kind == sums>(total, of_warps[threadIdx.x][warp]);
        results[threadIdx.x * gridDim.x + blockIdx.x] = total;
    }
}
