// SpMM's maximum or minimum, which also counts the entries that tie for it. It has the parameters of spmm_rows.cu.
#include "ties.cuh"

using Leaders = Sums<2 * items>;  // each feature's extreme, and then their counts

__device__ __forceinline__ void challenge(Leaders& state, int i, sum_t value, sum_t count) {
    sum_t &best = state.word[i], &ties = state.word[items + i];
    const bool wins = maximum ? value > best : value < best;
    ties = wins ? count : value == best ? ties + count : ties;
    best = wins || value != value ? value : best;
}

extern "C" __global__ void __launch_bounds__(block_size)
extremes(int width, int heads, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs, const int* columns,
         const value_t* values, const int* order, unsigned* tickets, sum_t* partials, const value_t* x,
         const entry_t* passed, value_t* y, sum_t* shares, unsigned x_stride, unsigned y_stride) {
    const Place place(task_blocks, width);
    const Team team(tasks, place.block);
    const DenseRows sources = DenseRows::of(x, x_stride, width, place.head, place.first_feature);
    Leaders nothing = Leaders::filled(0);
#pragma unroll
    for (int i = 0; i < items; i++) nothing.word[i] = no_rows().word[i];

    Leaders state = nothing;
    RowPart parts[unroll] = {};
    const Weights weights{values, passed, {order, heads, place.head}};
    walk_entries<unroll, has_weights>(columns, team.begin, team.end, weights, [&](const Batch<unroll>& batch) {
#pragma unroll
        for (int k = 0; k < unroll; k++) sources.refill(parts[k], batch.column[k]);
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            if (batch.column[k] < 0) continue;
#pragma unroll
            for (int i = 0; i < items; i++) challenge(state, i, product_of(batch.number[k], parts[k][i]), 1);
        }
    });

    const auto merge = [](Leaders& own, const Leaders& other) {
#pragma unroll
        for (int i = 0; i < items; i++) challenge(own, i, other.word[i], other.word[items + i]);
    };
    if (!team.join<false>(state, nothing, merge, place.slab, hub_blocks, hubs, tickets, partials) || !team.leads()) return;
    const DenseRows results = DenseRows::of(y, y_stride, width, place.head, place.first_feature);
#pragma unroll
    for (int v = 0; v < vectors; v++) {
        SharePack pack;
#pragma unroll
        for (int i = 0; i < vector; i++) {
            sum_t &best = state.word[v * vector + i], ties = state.word[items + v * vector + i];
            pack.item[i] = ties > 1 && best == best ? 1 / ties : 1;
            if (!ties && best == best) best = 0;  // the row is empty
        }
        if (results.has(v)) shares_of(shares, team.row, heads, width, place)[v * lanes] = pack;
    }
    results.store(team.row, state.word, 1);
}
