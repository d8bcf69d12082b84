// Softmax of scale * score + bias over each row, with a team of lane groups for each row. See teams.cuh.
// The result may take the place of the scores.
//
// block_size    threads in a block
// lanes         lanes in a group, which take its entries in turn
// unroll        scores that a lane has in flight
// lane_entries  a row gets groups until each lane has at most this many entries
#include "entries.cuh"
#include "online_softmax.cuh"
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
softmax_rows(int heads, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs, const int* row_starts,
             const int* order, unsigned* tickets, sum_t* partials, const entry_t* scores, const value_t* bias,
             entry_t* result, sum_t scale) {
    const unsigned head = many_heads ? blockIdx.x / task_blocks : 0;
    const Team team(tasks, blockIdx.x - head * task_blocks);
    const EntryIndex index{order, heads, head};
    int first = team.begin + threadIdx.x % lanes, end = team.end, step = lanes;
    const auto scores_from = [&](int entry) {
        Sums<unroll> batch = Sums<unroll>::filled(minus_infinity());
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            if (entry + k * step >= end) continue;
            const long long at = index(entry + k * step);
            batch.word[k] = widen(scores[at]) * scale + (biased ? widen(bias[at]) : sum_t(0));
        }
        return batch;
    };

    Sums<2> state = no_scores<2>();
    Sums<unroll> batch = scores_from(first), first_batch = batch;
#pragma unroll 1
    for (int entry = first + unroll * step;; entry += unroll * step) {
        weigh(state, batch);
        if (entry >= end) break;
        batch = scores_from(entry);
    }
    join_in_warp<1>(state, lanes, lanes, MergeScores{});
    if (!team.join<true>(state, no_scores<2>(), MergeScores{}, head, hub_blocks, hubs, tickets, partials)) return;

    if (team.block < unsigned(hub_blocks)) {  // this block finished last, and writes the whole row
        first = __ldg(row_starts + team.row) + threadIdx.x, end = __ldg(row_starts + team.row + 1), step = block_size;
        first_batch = scores_from(first);
    }
    const sum_t factor = normaliser(state);
    batch = first_batch;
#pragma unroll 1
    for (int entry = first; entry < end; entry += unroll * step) {
        const Sums<unroll> next = scores_from(entry + unroll * step);
#pragma unroll
        for (int k = 0; k < unroll; k++)
            if (entry + k * step < end)
                assign(result[index(entry + k * step)], exponential(batch.word[k] - state.word[0]) * factor);
        batch = next;
    }
}
