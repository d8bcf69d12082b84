// The second half of attention's backward pass, on the transpose: the gradients of the keys, the values, the bias and
// the edge features. With `gatv2`, `k_grad` gets each node's share of the gradient of att. See attend.cu.
#include "add_up.cuh"
#include "scores.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
attend_backward_columns(int width, int value_width, int heads, int task_blocks, int hub_blocks, const int4* tasks,
                        const int2* hubs, const int* columns, const int* order, unsigned* tickets, sum_t* partials,
                        const value_t* v, const value_t* q, const value_t* k, const value_t* att, const value_t* bias,
                        const value_t* edges, const long long* seed, const value_t* grad,
                        const Summary* __restrict__ summaries, value_t* v_grad, value_t* k_grad, value_t* bias_grad,
                        value_t* edges_grad, unsigned v_stride, unsigned q_stride, unsigned k_stride,
                        unsigned edges_stride, unsigned grad_stride, unsigned v_grad_stride, unsigned k_grad_stride,
                        unsigned edges_grad_stride, sum_t factor, sum_t dropout) {
    const Head head(task_blocks, heads);
    const Team team(tasks, head.block);
    const Scorer scorer(head, width, order, att, bias, edges, edges_stride, seed, factor, dropout);
    const DenseRows queries = head.of(q, q_stride, width), gradients = head.of(grad, grad_stride, value_width);
    const int own = team.begin < team.end ? team.row : -1;
    const RowPart value = head.of(v, v_stride, value_width).load<true>(own);
    Node key{gatv2 ? value : RowPart{}};
    if constexpr (!gatv2) Nodes(head, k, k_stride, width).refill(key, own);

    using State = Sums<items + key_items>;  // the value's gradient, and then the key's
    State state = State::filled(0);
    Node askers[unroll] = {};
    RowPart flows[unroll] = {};
    Summary rows[unroll] = {};
    Edge links[unroll] = {};
    walk_columns<unroll>(columns, team.begin, team.end, [&](const Batch<unroll>& batch) {
#pragma unroll
        for (int j = 0; j < unroll; j++) {
            if constexpr (!gat) queries.refill(askers[j].part, batch.column[j]);
            gradients.refill(flows[j], batch.column[j]);
            if (batch.column[j] >= 0 && head.exists()) rows[j] = summaries[head.at(batch.column[j])];
            scorer.refill(links[j], batch, j);
        }
#pragma unroll
        for (int j = 0; j < unroll; j++) {
            const Edge& edge = links[j];
            askers[j].term = rows[j].query;
            // The other pass has summed the score in another order, so it may now be a little above the largest.
            const sum_t below = scorer.score(askers[j], key, edge) - rows[j].largest;
            const sum_t weight = exponential(below > 0 ? sum_t(0) : below) * rows[j].normaliser;
            sum_t of_score = weight * (scorer.weight_gradient(flows[j], value, edge) - rows[j].mean_gradient);
            if (batch.column[j] < 0) continue;
            if constexpr (gat) state.word[items] += of_score *= scorer.slope(scorer.input(askers[j], key, edge, 0));
            if (biased && head.writes()) assign(bias_grad[head.at(edge.position)], of_score);
            sum_t of_edge[items];
#pragma unroll
            for (int i = 0; i < items; i++) {
                state.word[i] += weight * edge.kept * flows[j][i];
                if constexpr (by_dot) {
                    state.word[items + i] += of_score * factor * askers[j].part[i];
                    of_edge[i] = of_score * factor * askers[j].part[i] + weight * edge.kept * flows[j][i];
                } else if constexpr (gatv2) {
                    const sum_t input = scorer.input(askers[j], key, edge, i), sloped = of_score * scorer.slope(input);
                    state.word[i] += of_edge[i] = sloped * scorer.att[i];
                    state.word[items + i] += sloped * input;
                }
            }
            if constexpr (edged) head.of(edges_grad, edges_grad_stride, width).store(edge.position, of_edge, 1);
        }
    });

    if (!team.join<false>(state, State::filled(0), AddUp{}, head.slab, hub_blocks, hubs, tickets, partials) || !team.leads()) return;
    head.of(v_grad, v_grad_stride, value_width).store(team.row, state.word, 1);
    Nodes(head, k_grad, k_grad_stride, width).store(team.row, state.word + items, 1);
}
