// Both gradients of gine.cu. It runs on the transpose, and has the parameters of spmm_rows.cu.
#include "add_up.cuh"
#include "entry_rows.cuh"
#include "dense_rows.cuh"
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
gine_backward(int width, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs, const int* columns,
              const int* order, unsigned* tickets, sum_t* partials, const value_t* x, const value_t* edges,
              const value_t* grad, value_t* x_grad, value_t* edges_grad, unsigned x_stride, unsigned edges_stride,
              unsigned grad_stride, unsigned x_grad_stride, unsigned edges_grad_stride) {
    const Place place(task_blocks, width);
    const Team team(tasks, place.block);
    const auto rows_of = [&](const value_t* data, unsigned stride) {
        return DenseRows::of(data, stride, width, 0, place.first_feature);
    };
    const DenseRows features = rows_of(edges, edges_stride), gradients = rows_of(grad, grad_stride);
    const DenseRows feature_gradients = rows_of(edges_grad, edges_grad_stride);
    const RowPart own = rows_of(x, x_stride).load<true>(team.begin < team.end ? team.row : -1);

    Sums<items> sums = Sums<items>::filled(0);
    RowPart flows[unroll] = {}, links[unroll] = {};
    walk_columns<unroll>(columns, team.begin, team.end, [&](const Batch<unroll>& batch) {
        int positions[unroll];
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            gradients.refill(flows[k], batch.column[k]);
            features.refill<true>(links[k], positions[k] = position_of(order, batch, k));
        }
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            if (batch.column[k] < 0) continue;
            sum_t passed[items];
#pragma unroll
            for (int i = 0; i < items; i++) sums.word[i] += passed[i] = own[i] + links[k][i] <= 0 ? 0 : flows[k][i];
            feature_gradients.store(positions[k], passed, 1);
        }
    });
    if (team.join<false>(sums, Sums<items>::filled(0), AddUp{}, place.slab, hub_blocks, hubs, tickets, partials) && team.leads())
        rows_of(x_grad, x_grad_stride).store(team.row, sums.word, 1);
}
