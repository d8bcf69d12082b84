// What the solvers share. Between its products with the matrix, a method is a few sweeps over the vectors.
//
// block_size        threads in a block
// items_per_thread  elements of each vector that a thread has in flight
// blocks_each       blocks on each multiprocessor, which loop over the vectors
//
// One launch is one sweep. Each block first works the scalars out again from the last sweep's exact sums, so no launch
// is spent on them. Then it updates the vectors, and adds to the sums for the next sweep. States and sums take turns in
// three banks: a sweep reads one, writes the next and clears the third. `systems` right-hand sides lie side by side.
#pragma once
#include "exact_sums.cuh"
#include "krylov_progress.cuh"

enum SharedStage { measure, residual, recall, measure_mb, inner_product, inner_product_and_square, own_stages };

constexpr int banks = 3, state_size = 48;
constexpr int scaling = jacobi ? diagonal : absent;       // what a sweep loads to precondition a vector that it makes
constexpr int applied = preconditioned ? int(Z) : scaling;  // or one that the host may have preconditioned into Z

__device__ __forceinline__ double scaled(double value, double loaded) { return jacobi ? value * loaded : value; }
__device__ __forceinline__ double with_applied(double value, double loaded) {
    return preconditioned ? loaded : scaled(value, loaded);
}

__device__ __forceinline__ int exponent_of(double size) { return size > 0 ? min(1000, max(-1000, ilogb(size))) : 0; }

__shared__ double state_words[systems * state_size], totals[most_totals];
__shared__ bool is_active[systems];

// One row of one system.
struct Element {
    value_t* first;
    long long pitch;
    double* terms;

    __device__ __forceinline__ double get(int id) const { return first[id * pitch]; }
    __device__ __forceinline__ double put(int id, double value) const { return first[id * pitch] = value_t(value); }
    __device__ __forceinline__ void add(int total, double term) const { terms[total] += term; }
    __device__ __forceinline__ void keep_best(const Progress& s) const {
        if (s.is_best) put(BEST, get(X));
    }
};

#define SWEEP_PARAMETERS                                                                                         \
    int rows, const value_t* inverse_diagonal, value_t* vectors, double* scalars, int stage, int turn, int index, \
        int other, int capacity
#define SWEEP {rows, inverse_diagonal, vectors, scalars, turn, capacity, false}

template <typename State>
struct Sweep {
    static_assert(sizeof(State) <= state_size * sizeof(double), "a state must fit its place");
    int rows;
    const value_t* inverse_diagonal;
    value_t* vectors;
    double* scalars;
    int turn, capacity;  // a bank has `capacity` sums for each system
    bool is_backwards;

    // For a sweep that follows one in the usual direction, whose last rows are still in the L2 cache.
    __device__ __forceinline__ Sweep backwards() const {
        return {rows, inverse_diagonal, vectors, scalars, turn, capacity, true};
    }

    __device__ __forceinline__ static int system() { return threadIdx.x % systems; }
    __device__ __forceinline__ static State& state() { return *(State*)(state_words + system() * state_size); }
    __device__ __forceinline__ double* states(int later) const {
        return scalars + (turn + later) % banks * systems * state_size;
    }
    __device__ __forceinline__ ExactSum* sums_of_bank(int bank) const {
        return (ExactSum*)(scalars + banks * systems * state_size) + bank * capacity * systems;
    }
    __device__ __forceinline__ ExactSum* sums(int later) const { return sums_of_bank((turn + later) % banks); }

    // Calls decide(state, totals) once for each system, and returns what it said for this thread's.
    template <typename Decide>
    __device__ __forceinline__ bool settle(Decide decide, int total_count = usual_totals) const {
        for (int word = block_size - 1 - threadIdx.x; word < systems * state_size; word += block_size)
            state_words[word] = __ldcg(states(0) + word);
        for (int sum = threadIdx.x / warp_size; sum < total_count * systems; sum += block_size / warp_size)
            if (const double total = sums(0)[sum].total(); threadIdx.x % warp_size == 0) totals[sum] = total;
        const int stale_words = capacity * systems * ExactSum::copies * ExactSum::limbs;
        for (int word = blockIdx.x * block_size + threadIdx.x; word < stale_words; word += gridDim.x * block_size)
            ((unsigned long long*)sums(2))[word] = 0;
        __syncthreads();
        if (threadIdx.x < systems) is_active[system()] = decide(state(), Totals{totals + system()});
        __syncthreads();
        if (blockIdx.x == 0)
            for (int word = threadIdx.x; word < systems * state_size; word += block_size) states(1)[word] = state_words[word];
        return is_active[system()];
    }

    // Calls update(element, state, the listed vectors' values) on each row, if `begin` says so. The first loads overlap
    // with `begin`. The first `used` of the terms go to `target`.
    template <int term_count, int count, typename Begin, typename Update>
    __device__ __forceinline__ void pass(const int (&ids)[count], Begin begin, Update update, ExactSum* target,
                                         int used = term_count) const {
        const long long size = (long long)rows * systems, pitch = (rows + 31ll) / 32 * 32 * systems;
        constexpr int tile_size = block_size * items_per_thread;
        const int tile_count = (size + tile_size - 1) / tile_size;
        int tile = blockIdx.x;
        const auto place_of = [&](int item) {
            const long long first = (long long)(is_backwards ? tile_count - 1 - tile : tile) * tile_size;
            return tile < tile_count ? first + item * block_size + threadIdx.x : size;
        };
        double values[items_per_thread][count], terms[term_count ? term_count : 1] = {};
        const auto load = [&] {
#pragma unroll
            for (int item = 0; item < items_per_thread; item++) {
                const long long place = place_of(item);
#pragma unroll
                for (int each = 0; each < count; each++)
                    values[item][each] = place >= size || ids[each] == absent ? value_t(0)
                                         : jacobi && ids[each] == diagonal    ? inverse_diagonal[place / systems]
                                                                              : vectors[ids[each] * pitch + place];
            }
        };
        load();
        for (const bool is_wanted = begin(); is_wanted && tile < tile_count; load()) {
#pragma unroll
            for (int item = 0; item < items_per_thread; item++)
                if (const long long place = place_of(item); place < size)
                    update(Element{vectors + place, pitch, terms}, state(), values[item]);
            tile += gridDim.x;
        }
        if constexpr (term_count > 0) add_from_block<systems>(target, terms, used);
    }

    template <int term_count, int count, typename Decide, typename Update>
    __device__ __forceinline__ void run(const int (&ids)[count], Decide decide, Update update,
                                        int total_count = usual_totals) const {
        pass<term_count>(ids, [&] { return settle(decide, total_count); }, update, sums(1));
    }

    __device__ __forceinline__ void run_shared(int stage, int index, int other) const {
        switch (stage) {
        case measure:  // only the first `other` systems are given, and x only if `index` says so
            return run<usual_totals>({B, scaling}, [](State&, Totals) { return true; }, [=](Element at, State&, auto& loaded) {
                const bool is_given = system() < other;
                if (!(is_given && index)) at.put(X, 0);
                const double b = is_given ? loaded[0] : at.put(B, 0);
                at.add(squared_norm, fabs(b)), at.add(square, fabs(scaled(b, loaded[1])));
            });
        case residual:  // Q is A x. With `index` it becomes the scaled b, for the host to precondition
            return run<first_totals>({B, X, Q, scaling}, [](State& s, Totals t) {
                if (!s.scale) {
                    s.is_zero = t[squared_norm] == 0;
                    s.scale = ldexp(1.0, -(exponent_of(t[squared_norm]) + exponent_of(t[square])) / 2);
                }
                return s.status == resting;
            }, [=](Element at, State& s, auto& loaded) {
                const auto [b, x, q, d] = loaded;
                const double r = at.put(R, s.is_zero ? at.put(X, 0) : (b - q + s.shift * x) * s.scale);
                const double scaled_b = b * s.scale, z = scaled(r, d), mb = scaled(scaled_b, d);
                at.add(squared_norm, r * r), at.add(b_square, scaled_b * scaled_b);
                if (!preconditioned) at.add(product, r * z);
                if (jacobi) at.add(square, z * z), at.add(mb_square, mb * mb);
                if (preconditioned && index) at.put(Q, scaled_b);
            });
        case recall:
            return run<0>({absent}, [](State& s, Totals) { return s.source != 0; }, [](Element at, State& s, auto&) {
                at.keep_best(s), at.put(X, at.get(s.source));
            });
        case measure_mb:  // which the host has written to Z. It takes no turn
            return pass<1>({Z}, [] { return true; }, [](Element at, State&, auto& loaded) {
                at.add(0, loaded[0] * loaded[0]);
            }, sums(0) + mb_square * systems);
        default:  // what a product with the matrix or the preconditioner has not fused. It takes no turn
            return pass<2>({index, other}, [] { return true; }, [](Element at, State&, auto& loaded) {
                at.add(product, loaded[0] * loaded[1]), at.add(square, loaded[1] * loaded[1]);
            }, sums(0), stage == inner_product ? 1 : 2);
        }
    }
};
