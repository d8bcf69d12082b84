// Q times K in every cell of a strip. `depth` is the width, rounded up to 16. See strips.cuh.
#pragma once
#include "strips.cuh"

using Queries = StagedPlanes<panel_rows, depth>;
using Keys = StepRows<depth>;

__device__ __forceinline__ void fetch_panel(Queries& queries, const Operand& q, int panel, int rows) {
    int sources[Queries::passes];
#pragma unroll
    for (int p = 0; p < Queries::passes; p++) {
        const int row = panel * panel_rows + Queries::own_row(p);
        sources[p] = row < rows ? row : -1;
    }
    queries.fetch(q, sources);
}

__device__ __forceinline__ Cells<float> scores_of(const Queries& queries, const Keys& keys) {
    Cells<float> scores{}, small{};
#pragma unroll 4
    for (int feature = 0; feature < depth; feature += side) {
        const Square<planes> left = queries.square<Side::left>(warps_first_row(), feature);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const Square<planes> right = keys.square<Side::along_rows>(warps_strip() * strip_columns + h * side, feature);
            add_product<Terms::leading>(scores.at + 2 * h, left, right);
            add_product<Terms::small>(small.at + 2 * h, left, right);
        }
    }
#pragma unroll
    for (int n = 0; n < 16 * is_float; n++) scores.at[n / 4][n % 4] = (scores.at[n / 4][n % 4] + small.at[n / 4][n % 4]) * (1 / (lift * lift));
    return scores;
}

__device__ __forceinline__ float plain_dot(const Operand& q, int row, const Operand& k, int column) {
    float dot = 0;
#pragma unroll 1
    for (int feature = 0; feature < q.width; feature += chunk_items) {
        const Chunk left = q.load(row, feature), right = k.load(column, feature);
#pragma unroll
        for (int i = 0; i < chunk_items; i++) dot += left[i] * right[i];
    }
    return dot;
}
