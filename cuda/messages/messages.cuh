// What the generated kernels of messages use. They work in `value_t`, whatever their operands' types.
#pragma once
#include "teams.cuh"

using int64 = long long;

struct Items { value_t item[vector]; };
template <typename T> struct alignas(vector * sizeof(T)) Stored { T item[vector]; };

// An operand at one thread's features. Unless it `varies` along the last axis, those are all the same.
template <typename T, bool varies>
struct Rows {
    const T* __restrict__ first;
    int64 pitch;

    __device__ __forceinline__ Items at(int64 row) const {
        Stored<T> stored;
        if (varies) stored = *(const Stored<T>*)(first + row * pitch);
        else stored.item[0] = first[row * pitch];
        Items items;
#pragma unroll
        for (int item = 0; item < vector; item++) items.item[item] = widen(stored.item[varies ? item : 0]);
        return items;
    }
};

template <typename T> __device__ __forceinline__ void store(T* target, const value_t* items) {
    Stored<T> stored;
#pragma unroll
    for (int item = 0; item < vector; item++) assign(stored.item[item], items[item]);
    *(Stored<T>*)target = stored;
}

// The whole warp calls this.
template <typename T> __device__ __forceinline__ void store_sum(T* target, value_t share, bool is_inside) {
    if (share = group_sum<lanes>(share); is_inside && threadIdx.x % lanes == 0) assign(*target, share);
}

__device__ __forceinline__ int64 checked(int64 id, int64 limit) {
    assert(0 <= id && id < limit);
    return 0 <= id && id < limit ? id : 0;
}

template <typename T> __device__ __forceinline__ value_t rounded(value_t value) {
    T stored;
    assign(stored, value);
    return widen(stored);
}
#define as_half rounded<Half>
#define as_bfloat rounded<Bfloat>
#define as_float rounded<float>
#define as_double rounded<double>

__device__ __forceinline__ value_t sigmoid(value_t x) { return 1 / (1 + exp(-x)); }
__device__ __forceinline__ value_t softplus(value_t x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }

struct Sum {
    __device__ __forceinline__ static value_t start() { return 0; }
    __device__ __forceinline__ void operator()(value_t& total, value_t term) const { total += term; }
};

template <int sign> struct Extreme {
    __device__ __forceinline__ static value_t start() { return sign * minus_infinity(); }
    __device__ __forceinline__ void operator()(value_t& total, value_t term) const {
        if (sign * term > sign * total || term != term) total = term;
    }
};
using Greatest = Extreme<1>;
using Least = Extreme<-1>;

// Returns whether this thread then holds its row's results, which are 0 for a row without edges. The whole block calls it.
template <typename State, typename Merge>
__device__ __forceinline__ bool joined(const Team& team, State& state, Merge merge, const int* starts) {
    const auto merge_all = [&](State& own, const State& other) {
#pragma unroll
        for (int word = 0; word < State::size; word++) merge(own.word[word], other.word[word]);
    };
    team.join<false>(state, state, merge_all, 0, 0, nullptr, nullptr, nullptr);
    if (!team.leads()) return false;
    if (merge.start() != 0 && starts[team.row] == starts[team.row + 1]) state = State::filled(0);
    return true;
}
