// Plain attention whose heads share their gathers. It is attend.cu with the operands of attention_fused.cu.
#include "attending.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
attention_heads(int width, int value_width, int heads, int task_blocks, int hub_blocks, const int4* tasks,
                const int2* hubs, const int* columns, const int* order, unsigned* tickets, sum_t* partials,
                const value_t* q, const value_t* k, const value_t* v, const value_t* bias, value_t* out,
                unsigned q_stride, unsigned k_stride, unsigned v_stride, unsigned out_stride, sum_t scale) {
    const Head head(task_blocks, heads);
    const Team team(tasks, head.block);
    const Scorer scorer(head, width, order, nullptr, bias, nullptr, 0, nullptr, scale, 0);
    Attended state = attended(team, columns, scorer, {head, q, q_stride, width}, {head, k, k_stride, width},
                              head.of(v, v_stride, value_width));
    if (team.join<false>(state, no_scores<Attended::size>(), MergeScores{}, head.slab, hub_blocks, hubs, tickets, partials) &&
        team.leads())
        head.of(out, out_stride, value_width).store(team.row, state.word + 2, normaliser(state));
}
