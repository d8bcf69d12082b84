// SDDMM balanced by entries: every group of lanes takes `unroll` of them, whatever the row lengths,
// and gathers from both q and k.
//
// block_size      threads in a block
// lanes, vectors  the feature tile; see dense_rows.cuh
// unroll          entries of a group
// stream_queries  q is read with a hint to evict it first, which leaves the caches to the gathered rows
#include "dots.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
sddmm_balanced(int width, int heads, int entries, const int* __restrict__ entry_rows, const int* __restrict__ columns,
               const int* order, const value_t* q, const value_t* k, entry_t* scores, unsigned q_stride,
               unsigned k_stride) {
    constexpr int entries_per_block = groups_per_block * unroll;
    const Place place((entries + entries_per_block - 1) / entries_per_block, 1);
    const int first = place.block * entries_per_block + group_in_block() * unroll;
    const DenseRows queries = DenseRows::of(q, q_stride, width, place.head, 0);
    const DenseRows keys = DenseRows::of(k, k_stride, width, place.head, 0);

    int row[unroll], column[unroll];
    RowPart left[unroll], right[unroll];
    Dots dots = Dots::filled(0);
#pragma unroll
    for (int j = 0; j < unroll; j++) {
        row[j] = first + j < entries ? __ldg(entry_rows + first + j) : -1;
        column[j] = first + j < entries ? __ldg(columns + first + j) : -1;
    }
#pragma unroll
    for (int j = 0; j < unroll; j++) left[j] = queries.load<stream_queries != 0>(row[j]), right[j] = keys.load(column[j]);
#pragma unroll
    for (int j = 0; j < unroll; j++) {
        add_dot(dots.word[j], left[j], right[j]);
        add_wide_dot(dots.word[j], queries, row[j], keys, column[j], width);
    }
    store_dots(dots, first, entries, scores, {order, heads, place.head});
}
