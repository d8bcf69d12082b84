// SDDMM with rows cut into pieces of nearly equal length, one for each group of lanes, which keeps
// its row of q in registers.
//
// block_size      threads in a block
// lanes, vectors  the feature tile; see dense_rows.cuh
// unroll          rows of k that a group has in flight
// piece_length    the most entries in a piece
// sort_window     rows are sorted by length within windows of this many
// stream_queries  q is read with a hint to evict it first, which leaves the caches to the gathered rows
#include "dots.cuh"

// A task is (first entry, end entry, row, unused).
extern "C" __global__ void __launch_bounds__(block_size)
sddmm_rows(int width, int heads, int task_count, const int4* tasks, const int* columns, const int* order,
           const value_t* q, const value_t* k, entry_t* scores, unsigned q_stride, unsigned k_stride) {
    const Place place((task_count + groups_per_block - 1) / groups_per_block, 1);
    const int mine = place.block * groups_per_block + group_in_block();
    const int4 task = mine < task_count ? __ldg(tasks + mine) : int4{0, 0, -1, 0};
    const DenseRows queries = DenseRows::of(q, q_stride, width, place.head, 0);
    const DenseRows keys = DenseRows::of(k, k_stride, width, place.head, 0);
    Query query(queries.load<stream_queries != 0>(task.z));

    walk_entries<unroll, false>(columns, task.x, task.y, NoNumber{}, [&](const Batch<unroll>& batch) {
        Dots dots = query.times(keys, batch);
#pragma unroll
        for (int j = 0; j < unroll; j++) add_wide_dot(dots.word[j], queries, task.z, keys, batch.column[j], width);
        store_dots(dots, batch.first, task.y, scores, {order, heads, place.head});
    });
}
