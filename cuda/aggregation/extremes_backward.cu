// The gradient of x through extremes.cu. It runs on the transpose, and has the parameters of spmm_rows.cu.
// Most entries win nothing, so only the results are always gathered, and the gradient where a pack has a winner.
#include "add_up.cuh"
#include "ties.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
extremes_backward(int width, int heads, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs,
                  const int* columns, const value_t* values, const int* order, unsigned* tickets, sum_t* partials,
                  const value_t* x, const entry_t* passed, const value_t* y, const sum_t* shares, const value_t* grad,
                  value_t* x_grad, unsigned x_stride, unsigned y_stride, unsigned grad_stride, unsigned x_grad_stride) {
    const Place place(task_blocks, width);
    const Team team(tasks, place.block);
    const auto rows_of = [&](const value_t* data, unsigned stride) {
        return DenseRows::of(data, stride, width, place.head, place.first_feature);
    };
    const DenseRows results = rows_of(y, y_stride), gradients = rows_of(grad, grad_stride);
    const RowPart own = rows_of(x, x_stride).load<true>(team.begin < team.end ? team.row : -1);

    RowSums sums = RowSums::filled(0);
    RowPart extremes[unroll] = {}, flows[unroll] = {};
    SharePack fractions[unroll][vectors] = {};
    const Weights weights{values, passed, {order, heads, place.head}};
    walk_entries<unroll, has_weights>(columns, team.begin, team.end, weights, [&](const Batch<unroll>& batch) {
        const auto wins = [&](int k, int i) { return product_of(batch.number[k], own[i]) == extremes[k][i]; };
        bool has_winner[unroll][vectors];
#pragma unroll
        for (int k = 0; k < unroll; k++) results.refill(extremes[k], batch.column[k]);
#pragma unroll
        for (int k = 0; k < unroll; k++) {
#pragma unroll
            for (int v = 0; v < vectors; v++) {
                bool any = false;
#pragma unroll
                for (int i = 0; i < vector; i++) any |= wins(k, v * vector + i);
                has_winner[k][v] = any && batch.column[k] >= 0 && results.has(v);
                if (!has_winner[k][v]) continue;
                flows[k].pack[v].bits = __ldg(gradients.start_of(batch.column[k]) + v * lanes);
                fractions[k][v] = shares_of(shares, batch.column[k], heads, width, place)[v * lanes];
            }
        }
#pragma unroll
        for (int k = 0; k < unroll; k++) {
#pragma unroll
            for (int i = 0; i < items; i++) {
                const sum_t flow = has_weights ? flows[k][i] * batch.number[k] : flows[k][i];
                if (has_winner[k][i / vector] && wins(k, i)) sums.word[i] += flow * fractions[k][i / vector].item[i % vector];
            }
        }
    });

    if (team.join<false>(sums, RowSums::filled(0), AddUp{}, place.slab, hub_blocks, hubs, tickets, partials) && team.leads())
        rows_of(x_grad, x_grad_stride).store(team.row, sums.word, 1);
}
