// Attention's forward pass with a running softmax, so that nothing is stored for an entry.
#pragma once
#include "scores.cuh"

using Attended = Sums<items + 2>;

// The state of one group's share of its row. The whole warp calls this.
__device__ __forceinline__ Attended attended(const Team& team, const int* columns, const Scorer& scorer,
                                             const Nodes& queries, const Nodes& keys, const DenseRows& values) {
    Node query{};
    queries.refill(query, team.begin < team.end ? team.row : -1);
    Attended state = no_scores<Attended::size>();
    Neighbours near;
    walk_columns<unroll>(columns, team.begin, team.end, [&](const Batch<unroll>& batch) {
        Sums<unroll> weights = near.scores(scorer, query, keys, values, batch);
        weigh(state, weights);
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            if (batch.column[k] < 0) continue;
            const sum_t weight = weights.word[k] * near.edges[k].kept;
#pragma unroll
            for (int i = 0; i < items; i++) state.word[i + 2] += weight * scorer.message(near.values[k].part, near.edges[k], i);
        }
    });
    return state;
}
