// SpMM for many very short rows, straight from CSR. A group of lanes takes several rows in step, so
// that it has enough gathers in flight although each row has few. No row is split.
//
// block_size      threads in a block
// lanes, vectors  the feature tile; see dense_rows.cuh
// rows_per_group  rows in step
// unroll          entries of each row in flight
#include "spmm_sums.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
spmm_short(int width, int heads, int rows, const int* __restrict__ row_starts, const int* __restrict__ columns,
           const value_t* values, const int* order, const value_t* x, const entry_t* passed, value_t* y,
           unsigned x_stride, unsigned y_stride) {
    constexpr int rows_per_block = groups_per_block * rows_per_group;
    const Place place((rows + rows_per_block - 1) / rows_per_block, width);
    const int first_row = place.block * rows_per_block + group_in_block() * rows_per_group;
    const DenseRows source = DenseRows::of(x, x_stride, width, place.head, place.first_feature);
    const Weights weights{values, passed, {order, heads, place.head}};

    int start[rows_per_group + 1], longest = 0;
    RowSums sums[rows_per_group];
#pragma unroll
    for (int r = 0; r <= rows_per_group; r++) start[r] = __ldg(row_starts + min(first_row + r, rows));
#pragma unroll
    for (int r = 0; r < rows_per_group; r++) longest = max(longest, start[r + 1] - start[r]), sums[r] = no_rows();

    constexpr int in_flight = rows_per_group * unroll;
    RowPart parts[in_flight] = {};
#pragma unroll 1
    for (int done = 0; done < longest; done += unroll) {
        int column[in_flight];
        sum_t weight[in_flight];
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const int r = k / unroll, offset = done + k % unroll;
            const bool inside = offset < start[r + 1] - start[r];
            column[k] = inside ? __ldg(columns + start[r] + offset) : -1;
            weight[k] = has_weights && inside ? weights(start[r] + offset) : sum_t(0);
        }
#pragma unroll
        for (int k = 0; k < in_flight; k++) source.refill(parts[k], column[k]);
#pragma unroll
        for (int k = 0; k < in_flight; k++) add_row(sums[k / unroll], column[k], weight[k], parts[k]);
    }

    const DenseRows target = DenseRows::of(y, y_stride, width, place.head, place.first_feature);
#pragma unroll
    for (int r = 0; r < rows_per_group; r++)
        if (first_row + r < rows) finish_row(target, first_row + r, sums[r], row_starts);
}
