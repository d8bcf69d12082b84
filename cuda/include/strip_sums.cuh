// A strip's weights times the staged rows, for a slab of `tile` features, and joining the sums of warps and blocks in a
// fixed order. See strips.cuh.
#pragma once
#include "shared_ending.cuh"
#include "strips.cuh"

using Values = StepRows<tile>;
// A row of sums in shared or global memory. Two notes about the row may follow them.
constexpr int sums_pitch = tile + 8, row_chunks = tile / chunk_items, panel_chunks = panel_rows * row_chunks;

// Weights of at most 1 are scaled clear of their planes' subnormals, and take this many planes to keep a float's precision.
constexpr int float_planes = is_half ? 2 : is_float ? planes : 3;
constexpr float fraction_scale = is_half ? 16384 : 0x1p24f;

// A block's place in a grid of heads x slabs x tasks.
struct Slab {
    int number, task, head, first_feature;

    __device__ __forceinline__ Slab(int task_count, int width) : number(blockIdx.x / task_count), task(blockIdx.x % task_count) {
        const int slabs = (width + tile - 1) / tile;
        head = many_heads ? number / slabs : 0, first_feature = (number - head * slabs) * tile;
    }
};

struct WarpSums {
    float sums[tile / 8][4] = {};

    // Rows g and g + 8 are first multiplied by `factors`. The CUDA cores keep a float's long sum, rounding to nearest.
    template <int weight_planes>
    __device__ __forceinline__ void add(Cells<float> weights, const Values& values, const float (&factors)[2]) {
        Square<weight_planes> left[2];
#pragma unroll
        for (int n = 0; n < 8 * weight_planes; n++) {
            float* pair = weights.at[n % 8 / 2] + n % 2 * 2;
            left[n % 8 / 4].word[n / 8][n % 4] = peel(pair[0], pair[1]);
        }
#pragma unroll
        for (int square = 0; square < tile / side; square++) {
            Square<planes> right[2];
            float fresh[2][4] = {}, (*own)[4] = sums + 2 * square;
#pragma unroll
            for (int n = 0; n < 8 * !is_float; n++) own[n / 4][n % 4] *= factors[n % 4 / 2];
#pragma unroll
            for (int h = 0; h < 2; h++) {
                right[h] = values.square<Side::across_rows>(warps_strip() * strip_columns + h * side, square * side);
                add_product<Terms::small>(is_float ? fresh : own, left[h], right[h]);
            }
#pragma unroll
            for (int h = 0; h < 2; h++) add_product<Terms::leading>(is_float ? fresh : own, left[h], right[h]);
#pragma unroll
            for (int n = 0; n < 8 * is_float; n++) own[n / 4][n % 4] = own[n / 4][n % 4] * factors[n % 4 / 2] + fresh[n / 4][n % 4];
        }
    }

    // Where row g + 8r of this warp goes in shared memory, in place of the staged rows.
    __device__ __forceinline__ static float* share(int r) {
        return (float*)stage + (threadIdx.x / warp_size * side + threadIdx.x % warp_size / 4 + 8 * r) * sums_pitch;
    }

    __device__ __forceinline__ void hand_in() const {
#pragma unroll
        for (int n = 0; n < tile / 4; n++)
            ((float2*)share(n % 2))[n / 2 * 4 + threadIdx.x % 4] = {sums[n / 2][n % 2 * 2], sums[n / 2][n % 2 * 2 + 1]};
    }
};

// A state is the notes of a row, if it has any, and then one chunk of its sums.
template <typename State> constexpr int notes_in = State::size - chunk_items;

template <typename State, bool is_global>
__device__ __forceinline__ State read_state(const float* panel, int place) {
    const float* row = panel + place / row_chunks * sums_pitch;
    State state;
    if constexpr (notes_in<State> > 0) {
        const float2 notes = is_global ? __ldcg((const float2*)(row + tile)) : *(const float2*)(row + tile);
        state.word[0] = notes.x, state.word[1] = notes.y;
    }
#pragma unroll
    for (int i = 0; i < chunk_items; i += 4) {
        const float4* from = (const float4*)(row + place % row_chunks * chunk_items + i);
        const float4 sums = is_global ? __ldcg(from) : *from;
        float* to = state.word + notes_in<State> + i;
        to[0] = sums.x, to[1] = sums.y, to[2] = sums.z, to[3] = sums.w;
    }
    return state;
}

template <typename State>
__device__ __forceinline__ void write_state(float* panel, int place, const State& state) {
    float* row = panel + place / row_chunks * sums_pitch;
    if (notes_in<State> > 0 && place % row_chunks == 0) *(float2*)(row + tile) = {state.word[0], state.word[1]};
#pragma unroll
    for (int i = 0; i < chunk_items; i += 4) {
        const float* from = state.word + notes_in<State> + i;
        *(float4*)(row + place % row_chunks * chunk_items + i) = {from[0], from[1], from[2], from[3]};
    }
}

// Joins what the warps have handed in, and what the panel's other blocks have. Some thread calls finish(state, row in
// the panel, feature in the slab) for each chunk. `ticket` and `partials` are the panel's. The whole block calls this.
template <typename State, typename Merge, typename Finish>
__device__ __forceinline__ void join_panel(const Walk& walk, Ticket* ticket, float* partials, const State& nothing,
                                           Merge merge, Finish finish) {
    constexpr int panel_floats = panel_rows * sums_pitch, ahead = 32 / chunk_items;
    const auto finish_at = [&](const State& state, int place) { finish(state, place / row_chunks, place % row_chunks * chunk_items); };
    const auto of_block = [&](int place) {
        State state = read_state<State, false>((const float*)stage, place);
#pragma unroll
        for (int s = 1; s < step_strips; s++) merge(state, read_state<State, false>((const float*)stage + s * panel_floats, place));
        return state;
    };
    __syncthreads();
    if (walk.pieces == 1) {
#pragma unroll 1
        for (int place = threadIdx.x; place < panel_chunks; place += block_size) finish_at(of_block(place), place);
        return;
    }
#pragma unroll 4
    for (int place = threadIdx.x; place < panel_chunks; place += block_size)
        write_state(partials + (long long)walk.piece * panel_floats, place, of_block(place));

    // Up to eight lanes share the pieces of one chunk, so that most slices take one round of loads.
    const int sharers = walk.pieces <= ahead ? 1 : walk.pieces <= 2 * ahead ? 2 : walk.pieces <= 4 * ahead ? 4 : 8;
    const int warp_places = warp_size / sharers, sharer = threadIdx.x % warp_size / warp_places;
    const int slices = min(walk.pieces, most_slices), slice_places = (panel_chunks + slices - 1) / slices;
#pragma unroll 1
    for (unsigned claimed = claim_slices(walk.piece, walk.pieces, ticket); claimed; claimed &= claimed - 1) {
        const int begin = (31 - __clz(claimed & -claimed)) * slice_places, end = min(begin + slice_places, panel_chunks);
#pragma unroll 1
        for (int first = begin + threadIdx.x / warp_size * warp_places; first < end; first += warps * warp_places) {
            const int place = first + (threadIdx.x & (warp_places - 1));
            State state = nothing;
#pragma unroll 1
            for (int piece = sharer; piece < walk.pieces && place < end; piece += ahead * sharers) {
                State found[ahead];
#pragma unroll
                for (int n = 0; n < ahead; n++) {
                    found[n] = nothing;
                    if (piece + n * sharers < walk.pieces)
                        found[n] = read_state<State, true>(partials + (long long)(piece + n * sharers) * panel_floats, place);
                }
#pragma unroll
                for (int distance = 1; distance < ahead; distance *= 2)
#pragma unroll
                    for (int n = 0; n < ahead; n += 2 * distance) merge(found[n], found[n + distance]);
                merge(state, found[0]);
            }
#pragma unroll 1
            for (int distance = warp_places; distance < warp_size; distance *= 2) {
                State other;
#pragma unroll
                for (int i = 0; i < State::size; i++) other.word[i] = __shfl_xor_sync(whole_warp, state.word[i], distance);
                merge(state, other);
            }
            if (sharer == 0 && place < end) finish_at(state, place);
        }
    }
    depart(walk.pieces, ticket);
}

__device__ __forceinline__ void store_chunk(const Operand& out, int row, int feature, const float* sums) {
#pragma unroll
    for (int p = 0; p < chunk_items / vector; p++) {
        Pack pack;
#pragma unroll
        for (int i = 0; i < vector; i++) assign(pack.item[i], sums[p * vector + i]);
        if (out.has(feature + p * vector)) __stcs(out.at(row, feature) + p, pack.bits);
    }
}
