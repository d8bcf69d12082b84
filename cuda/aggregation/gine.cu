// y[i] = the sum of relu(x[j] + edges[e]) over row i's entries. It has the parameters of spmm_rows.cu.
#include "add_up.cuh"
#include "entry_rows.cuh"
#include "dense_rows.cuh"
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
gine(int width, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs, const int* columns,
     const int* order, unsigned* tickets, sum_t* partials, const value_t* x, const value_t* edges, value_t* y,
     unsigned x_stride, unsigned edges_stride, unsigned y_stride) {
    const Place place(task_blocks, width);
    const Team team(tasks, place.block);
    const DenseRows sources = DenseRows::of(x, x_stride, width, 0, place.first_feature);
    const DenseRows features = DenseRows::of(edges, edges_stride, width, 0, place.first_feature);

    Sums<items> sums = Sums<items>::filled(0);
    RowPart nodes[unroll] = {}, links[unroll] = {};
    walk_columns<unroll>(columns, team.begin, team.end, [&](const Batch<unroll>& batch) {
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            sources.refill(nodes[k], batch.column[k]);
            features.refill<true>(links[k], position_of(order, batch, k));
        }
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            if (batch.column[k] < 0) continue;
#pragma unroll
            for (int i = 0; i < items; i++) {
                const sum_t message = nodes[k][i] + links[k][i];
                sums.word[i] += message < 0 ? 0 : message;
            }
        }
    });
    if (team.join<false>(sums, Sums<items>::filled(0), AddUp{}, place.slab, hub_blocks, hubs, tickets, partials) && team.leads())
        DenseRows::of(y, y_stride, width, 0, place.first_feature).store(team.row, sums.word, 1);
}
