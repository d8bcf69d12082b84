// Reductions whose terms `lanes` threads share, for `across` results in each block.
//
// The order of the terms depends only on `lanes` and `splits`, which follow from the sizes. So every run, and every
// choice of the tuned parameters, gives the same bits.
#pragma once
#include "../affine/last_block.cuh"
#include "numbers.cuh"

struct Add {
    template <typename T> __device__ static T nothing() { return 0; }
    template <typename T> __device__ static T of(T a, T b) { return a + b; }
};

struct Multiply {
    template <typename T> __device__ static T nothing() { return 1; }
    template <typename T> __device__ static T of(T a, T b) { return a * b; }
};

struct Least {
    template <typename T> __device__ static T nothing() {
        if constexpr (T(0.5) > 0) return infinity();
        else return T(~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(1))));
    }
    template <typename T> __device__ static T of(T a, T b) { return least(a, b); }
};

struct Most {
    template <typename T> __device__ static T nothing() {
        if constexpr (T(0.5) > 0) return -infinity();
        else return ~Least::nothing<T>();
    }
    template <typename T> __device__ static T of(T a, T b) { return most(a, b); }
};

// Least and Most pass over NaNs. This gives a NaN if there is one.
template <typename Extreme>
struct OrNan : Extreme {
    template <typename T> __device__ static T of(T a, T b) { return b != b ? b : Extreme::of(a, b); }
};

// With `along_rows`, neighbouring threads take neighbouring terms. Otherwise they take neighbouring results.
template <typename Operator, typename T, int lanes, int across, bool along_rows>
struct Sum {
    const int lane = along_rows ? threadIdx.x % lanes : threadIdx.x / across;
    const int slot = along_rows ? threadIdx.x / lanes : threadIdx.x % across;
    bool has_result = lane == 0;

    __device__ static T nothing() { return Operator::template nothing<T>(); }

    // The whole block calls this. `splits` neighbouring blocks share each result, and the last to end adds theirs up.
    template <typename Count, typename Term>
    __device__ __forceinline__ T of(Count count, Term term, int splits = 1, T* partials = nullptr, unsigned* tickets = nullptr) {
        T total = of_block(blockIdx.x % splits * lanes, count, splits * lanes, term);
        if (splits == 1) return total;
        if (has_result) partials[blockIdx.x * across + slot] = total;
        if (!is_last_of(splits, tickets + blockIdx.x / splits)) return has_result = false;
        const T* first = partials + blockIdx.x / splits * splits * across + slot;
        return of_block(0, splits, lanes, [&](int split) { return __ldcg(first + split * across); });
    }

    template <typename Count, typename Term>
    __device__ __forceinline__ T of_block(int first, Count count, int step, Term term) {
        constexpr int batch = 4, gap = along_rows ? 1 : across;
        T total = nothing();
        Count place = first + lane;
        for (; place < count - (batch - 1) * step; place += batch * step) {
            T terms[batch];
#pragma unroll
            for (int n = 0; n < batch; n++) terms[n] = term(place + n * step);
#pragma unroll
            for (int n = 0; n < batch; n++) total = Operator::of(total, terms[n]);
        }
        for (; place < count; place += step) total = Operator::of(total, T(term(place)));
        // Eight at a time, which takes few barriers.
        __shared__ T totals[lanes * across];
#pragma unroll
        for (int left = lanes; left > 1; left = most(1, left / 8)) {
            const int fewer = most(1, left / 8);
            if (lane >= fewer && lane < left) totals[threadIdx.x] = total;
            __syncthreads();
            if (lane < fewer)
                for (int other = fewer; other < left; other += fewer) total = Operator::of(total, totals[threadIdx.x + other * gap]);
        }
        return total;
    }
};
