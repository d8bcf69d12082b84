// Attention in one pass with a running softmax, so the scores are never stored. Rows are shared as in
// spmm_rows.cu, which has the same parameters. Each slab of v works out the scores for itself.
//
// stream_queries  q is read with a hint to evict it first, which leaves the caches to the gathered rows
#include "dots.cuh"
#include "online_softmax.cuh"
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
attention_fused(int width, int value_width, int heads, int task_blocks, int hub_blocks, const int4* tasks,
                const int2* hubs, const int* columns, const int* order, unsigned* tickets, sum_t* partials,
                const value_t* q, const value_t* k, const value_t* v, const value_t* bias, value_t* out,
                unsigned q_stride, unsigned k_stride, unsigned v_stride, unsigned out_stride, sum_t scale) {
    const Place place(task_blocks, value_width);
    const Team team(tasks, place.block);
    const DenseRows queries = DenseRows::of(q, q_stride, width, place.head, 0);
    const DenseRows keys = DenseRows::of(k, k_stride, width, place.head, 0);
    const DenseRows values = DenseRows::of(v, v_stride, value_width, place.head, place.first_feature);
    Query query(queries.load<stream_queries != 0>(team.begin < team.end ? team.row : -1));
    const EntryIndex index{order, heads, place.head};

    Sums<items + 2> state = no_scores<items + 2>();
    RowPart parts[unroll] = {};
    const auto bias_of = [&](int entry) { return widen(bias[index(entry)]); };
    walk_entries<unroll, biased != 0>(columns, team.begin, team.end, bias_of, [&](const Batch<unroll>& batch) {
#pragma unroll
        for (int j = 0; j < unroll; j++) values.refill(parts[j], batch.column[j]);
        Dots scores = query.times(keys, batch);
#pragma unroll
        for (int j = 0; j < unroll; j++) {
            add_wide_dot(scores.word[j], queries, team.row, keys, batch.column[j], width);
            const sum_t score = group_sum<lanes>(scores.word[j]) * scale + batch.number[j];
            scores.word[j] = batch.column[j] >= 0 ? score : minus_infinity();
        }
        weigh(state, scores);
#pragma unroll
        for (int j = 0; j < unroll; j++) {
            if (batch.column[j] < 0) continue;
#pragma unroll
            for (int i = 0; i < items; i++) state.word[i + 2] += scores.word[j] * parts[j][i];
        }
    });

    if (team.join<false>(state, no_scores<items + 2>(), MergeScores{}, place.slab, hub_blocks, hubs, tickets, partials) &&
        team.leads())
        DenseRows::of(out, out_stride, value_width, place.head, place.first_feature)
            .store(team.row, state.word + 2, normaliser(state));
}
