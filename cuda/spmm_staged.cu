// SpMM for dense-ish patterns. A block takes a panel of rows and one slab, and copies every row of x
// that the panel uses into shared memory. An entry names its slot there in 16 bits.
//
// block_size      threads in a block
// lanes, vectors  the feature tile; see dense_rows.cuh
// unroll          rows of x that a group has in flight
// panel_rows      rows in a panel
// row_lanes       lanes that share a row, in groups that each take a piece of it
#include "spmm_sums.cuh"
#include "staged_rows.cuh"
#include "teams.cuh"

// Panel p uses the columns panel_columns[panel_starts[p] .. panel_starts[p + 1] - 1].
extern "C" __global__ void __launch_bounds__(block_size)
spmm_staged(int width, int heads, int rows, int panel_rows, int panels, const int* panel_starts,
            const int* panel_columns, const int* row_starts, const unsigned short* slots, const value_t* values,
            const int* order, const value_t* x, const entry_t* passed, value_t* y, unsigned x_stride,
            unsigned y_stride) {
    constexpr int pieces = row_lanes / lanes;
    const Place place(panels, width);
    const int first = __ldg(panel_starts + place.block);
    const StagedRows staged(DenseRows::of(x, x_stride, width, place.head, place.first_feature), panel_columns + first,
                            __ldg(panel_starts + place.block + 1) - first);
    const Weights weights{values, passed, {order, heads, place.head}};
    const int piece = group_in_block() % pieces, end_row = min(rows, int(place.block + 1) * panel_rows);

#pragma unroll 1
    for (int first_row = place.block * panel_rows; first_row < end_row; first_row += block_size / row_lanes) {
        const int row = first_row + threadIdx.x / row_lanes;
        const int begin = __ldg(row_starts + min(row, end_row)), end = __ldg(row_starts + min(row + 1, end_row));
        const int share = (end - begin + pieces - 1) / pieces;
        RowSums sums = gather_rows(slots, min(begin + piece * share, end), min(begin + (piece + 1) * share, end),
                                   weights, staged);
        join_in_warp<lanes>(sums, row_lanes, row_lanes, MergeRows{});
        if (piece == 0 && row < end_row)
            finish_row(DenseRows::of(y, y_stride, width, place.head, place.first_feature), row, sums, row_starts);
    }
}
