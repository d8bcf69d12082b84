// Attention with any of the scores of scores.cuh, dropout and edge features. Rows are shared as in spmm_rows.cu.
//
// lanes    lanes in a group, and so how many heads share a gather
// vectors  packs that a lane has of its head
#include "attending.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
attend(int width, int value_width, int heads, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs,
       const int* columns, const int* order, unsigned* tickets, sum_t* partials, const value_t* v, const value_t* q,
       const value_t* k, const value_t* att, const value_t* bias, const value_t* edges, const long long* seed,
       value_t* out, unsigned v_stride, unsigned q_stride, unsigned k_stride, unsigned edges_stride, unsigned out_stride,
       sum_t factor, sum_t dropout) {
    const Head head(task_blocks, heads);
    const Team team(tasks, head.block);
    const Scorer scorer(head, width, order, att, bias, edges, edges_stride, seed, factor, dropout);
    Attended state = attended(team, columns, scorer, {head, q, q_stride, width}, {head, k, k_stride, width},
                              head.of(v, v_stride, value_width));
    if (team.join<false>(state, no_scores<Attended::size>(), MergeScores{}, head.slab, hub_blocks, hubs, tickets, partials) &&
        team.leads())
        head.of(out, out_stride, value_width).store(team.row, state.word + 2, normaliser(state));
}
