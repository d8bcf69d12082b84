// What the generated kernels of messages use. They work in `value_t`, whatever their operands' types.
#pragma once
#include "online_softmax.cuh"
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

__device__ __forceinline__ value_t sigmoid(value_t x) { return reciprocal(1 + exponential(-x)); }
__device__ __forceinline__ value_t softplus(value_t x) { return (x > 0 ? x : 0) + log1p(exponential(-fabs(x))); }

// A pack of features for each of a kernel's terms. A term's sign is 0 for its sum, 1 for its maximum and -1 for its minimum.
template <int... signs> struct Totals {
    static constexpr int size = sizeof...(signs) * vector;
    value_t word[size];

    __device__ __forceinline__ static int sign_of(int place) {
        constexpr int all[] = {signs...};
        return all[place / vector];
    }

    __device__ __forceinline__ void start(bool is_empty) {
#pragma unroll
        for (int place = 0; place < size; place++) word[place] = is_empty || !sign_of(place) ? 0 : sign_of(place) * minus_infinity();
    }

    __device__ __forceinline__ void take(int place, value_t term) {
        const int sign = sign_of(place);
        if (!sign) word[place] += term;
        else if ((sign > 0 ? term > word[place] : term < word[place]) || term != term) word[place] = term;
    }
};

// The entries of one row that a thread takes, at one pack of features. group_edges.cu has listed the long rows.
//
// The first `long_blocks` blocks take the long rows, a whole block for each slab of `lanes` packs. In the other blocks,
// `row_lanes` threads take a short row.
struct Walk {
    static constexpr int slabs = (width / vector + lanes - 1) / lanes;
    const int4* tasks;
    const int* starts;
    int rows, long_blocks, row, begin, end, feature;
    int64 job, jobs;

    __device__ __forceinline__ Walk(const int4* tasks, const int* starts, const int* long_rows, int rows, int long_blocks)
        : tasks(tasks), starts(starts), rows(rows), long_blocks(long_blocks), job(int64(blockIdx.x) - long_blocks) {
        jobs = is_long() ? int64(*long_rows) * slabs : 0;
    }

    __device__ __forceinline__ bool is_long() const { return blockIdx.x < long_blocks; }

    __device__ __forceinline__ bool next() {
        return is_long() ? (job += long_blocks) < jobs && take_long() : !jobs++ && take_short();
    }

    // Joins a long row's pieces. Returns whether this thread holds a result.
    template <typename State> __device__ __forceinline__ bool finish(State& state) const {
        if (!is_long()) return feature < width;
        const auto merge = [](State& own, const State& other) {
#pragma unroll
            for (int place = 0; place < State::size; place++) own.take(place, other.word[place]);
        };
        Team block(tasks, 0);
        block.threads = block.widest = block_size;
        block.join<false>(state, state, merge, 0, 0, nullptr, nullptr, nullptr);
        __syncthreads();  // before the next row is joined in the same shared memory
        return threadIdx.x < lanes && feature < width;
    }

  private:
    __device__ __forceinline__ bool take_long() {
        row = tasks[job / slabs * team].z, feature = (job % slabs * lanes + threadIdx.x % lanes) * vector;
        const int64 first = starts[row], length = starts[row + 1] - first, piece = threadIdx.x / lanes;
        begin = first + length * piece / Team::groups, end = first + length * (piece + 1) / Team::groups;
        return true;
    }

    __device__ __forceinline__ bool take_short() {
        constexpr int groups = block_size / row_lanes;
        const unsigned block = job, blocks = (rows + groups - 1) / groups;
        row = block % blocks * groups + threadIdx.x / row_lanes;
        feature = (block / blocks * row_lanes + threadIdx.x % row_lanes) * vector;
        if (row >= rows) return false;
        begin = starts[row], end = starts[row + 1];
        return end - begin <= short_row;
    }
};
