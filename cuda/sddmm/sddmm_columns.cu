// SDDMM column by column, for short and wide matrices. A group keeps its row of k in registers and
// gathers from q, which is small enough for the L1 cache. Row numbers are stored in 16 bits.
//
// The parameters are those of sddmm_rows.cu. Here `order` leads from the transpose to the caller's entries.
#include "dots.cuh"

// A task is (first entry of the transpose, end entry, column, unused).
extern "C" __global__ void __launch_bounds__(block_size)
sddmm_columns(int width, int heads, int task_count, const int4* tasks, const unsigned short* entry_rows,
              const int* order, const value_t* q, const value_t* k, entry_t* scores, unsigned q_stride,
              unsigned k_stride) {
    const Place place((task_count + groups_per_block - 1) / groups_per_block, 1);
    const int mine = place.block * groups_per_block + group_in_block();
    const int4 task = mine < task_count ? __ldg(tasks + mine) : int4{0, 0, -1, 0};
    const DenseRows queries = DenseRows::of(q, q_stride, width, place.head, 0);
    Query key(DenseRows::of(k, k_stride, width, place.head, 0).load<true>(task.z));

    walk_entries<unroll, false>(entry_rows, task.x, task.y, NoNumber{}, [&](const Batch<unroll>& batch) {
        store_dots(key.times(queries, batch), batch.first, task.y, scores, {order, heads, place.head});
    });
}
