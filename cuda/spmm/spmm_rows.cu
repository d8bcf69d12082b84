// SpMM with a team of lane groups for each row, and several blocks for a hub row. See teams.cuh.
//
// block_size      threads in a block
// lanes, vectors  the feature tile; see dense_rows.cuh
// unroll          rows of x that a group has in flight
// piece_length    a row gets groups until each has at most this many entries
// hub_pieces      a row is split across blocks when a block's groups would each get more pieces than this
// sort_window     rows are sorted by length within windows of this many
#include "spmm_sums.cuh"
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
spmm_rows(int width, int heads, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs,
          const int* row_starts, const int* columns, const value_t* values, const int* order, unsigned* tickets,
          sum_t* partials, const value_t* x, const entry_t* passed, value_t* y, unsigned x_stride, unsigned y_stride) {
    const Place place(task_blocks, width);
    const Team team(tasks, place.block);
    RowSums sums = gather_rows(columns, team.begin, team.end, Weights{values, passed, {order, heads, place.head}},
                               DenseRows::of(x, x_stride, width, place.head, place.first_feature));
    if (team.join<false>(sums, no_rows(), MergeRows{}, place.slab, hub_blocks, hubs, tickets, partials) && team.leads())
        finish_row(DenseRows::of(y, y_stride, width, place.head, place.first_feature), team.row, sums, row_starts);
}
