// The first half of attention's backward pass: the queries' gradient, and each row's Summary. See attend.cu.
//
// With weights p, their gradients d and the score's derivatives c, the result is sum(p d c) - sum(p d) sum(p c).
// All three sums run beside the softmax, so this needs nothing from the forward pass, not even its result.
#include "scores.cuh"

enum Word { mean_gradient = 2, with_gradient, plain = with_gradient + key_items, word_count = plain + key_items };

extern "C" __global__ void __launch_bounds__(block_size)
attend_backward_rows(int width, int value_width, int heads, int task_blocks, int hub_blocks, const int4* tasks,
                     const int2* hubs, const int* columns, const int* order, unsigned* tickets, sum_t* partials,
                     const value_t* v, const value_t* q, const value_t* k, const value_t* att, const value_t* bias,
                     const value_t* edges, const long long* seed, const value_t* grad, value_t* q_grad, Summary* summaries,
                     unsigned v_stride, unsigned q_stride, unsigned k_stride, unsigned edges_stride, unsigned grad_stride,
                     unsigned q_grad_stride, sum_t factor, sum_t dropout) {
    const Head head(task_blocks, heads);
    const Team team(tasks, head.block);
    const Scorer scorer(head, width, order, att, bias, edges, edges_stride, seed, factor, dropout);
    const Nodes keys(head, k, k_stride, width);
    const DenseRows values = head.of(v, v_stride, value_width);
    Node query{};
    Nodes(head, q, q_stride, width).refill(query, team.row);
    const RowPart flow = head.of(grad, grad_stride, value_width).load<true>(team.row);

    Sums<word_count> state = no_scores<word_count>();
    Neighbours near;
    walk_columns<unroll>(columns, team.begin, team.end, [&](const Batch<unroll>& batch) {
        Sums<unroll> weights = near.scores(scorer, query, keys, values, batch);
        weigh(state, weights);
#pragma unroll
        for (int j = 0; j < unroll; j++) {
            const Edge& edge = near.edges[j];
            const sum_t weight = weights.word[j], weighted = weight * scorer.weight_gradient(flow, near.values[j].part, edge);
            if (batch.column[j] < 0) continue;
            state.word[mean_gradient] += weighted;
#pragma unroll
            for (int i = 0; i < key_items; i++) {
                const sum_t derivative = by_dot ? scorer.with_edge(near.key(j).part[i], edge, i)
                                                : scorer.slope(scorer.input(query, near.key(j), edge, i));
                state.word[with_gradient + i] += weighted * derivative;
                state.word[plain + i] += weight * derivative;
            }
        }
    });

    if (!team.join<false>(state, no_scores<word_count>(), MergeScores{}, head.slab, hub_blocks, hubs, tickets, partials) ||
        !team.leads())
        return;
    const sum_t share = normaliser(state), mean = state.word[mean_gradient] * share;
    sum_t result[key_items];
#pragma unroll
    for (int i = 0; i < key_items; i++)
        result[i] = (state.word[with_gradient + i] - mean * state.word[plain + i]) * (gatv2 ? scorer.att[i] : 1);
    Nodes(head, q_grad, q_grad_stride, width).store(team.row, result, by_dot ? share * factor : share);
    if (head.writes()) summaries[head.at(team.row)] = {share == 0 ? 0 : state.word[0], share, mean, query.term};
}
