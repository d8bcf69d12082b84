// SDDMM for neighbouring rows that share columns, as in FEM matrices. See bundles.cuh.
//
// block_size      threads in a block
// lanes, vectors  the feature tile, which must cover the width; see dense_rows.cuh
// bundle_rows     rows of q that a group keeps in registers
// unroll          slots in a batch
// piece_length    the most columns in a task
#include "bundles.cuh"
#include "dots.cuh"

constexpr int batch_columns = unroll / bundle_rows;

// A task is (first column of the union, end column, bundle, unused).
extern "C" __global__ void __launch_bounds__(block_size)
sddmm_bundles(int width, int heads, int rows, int task_count, const int4* tasks, const int* union_columns,
              const unsigned char* offsets, const int* bases, const int* order, const value_t* q, const value_t* k,
              entry_t* scores, unsigned q_stride, unsigned k_stride) {
    const Place place((task_count + groups_per_block - 1) / groups_per_block, 1);
    const int mine = place.block * groups_per_block + group_in_block();
    const int4 task = mine < task_count ? __ldg(tasks + mine) : int4{0, 0, 0, 0};
    const BundleSlots slots(offsets, bases, min(mine, task_count - 1), lane_in_group() / (lanes / unroll));
    const DenseRows queries = DenseRows::of(q, q_stride, width, place.head, 0);
    const DenseRows keys = DenseRows::of(k, k_stride, width, place.head, 0);

    sum_t query[bundle_rows][items];
#pragma unroll
    for (int r = 0; r < bundle_rows; r++) {
        const RowPart part = queries.load(min(task.z * bundle_rows + r, rows - 1));
#pragma unroll
        for (int i = 0; i < items; i++) query[r][i] = part[i];
    }

    RowPart parts[batch_columns] = {};
    walk_entries<batch_columns, false>(union_columns, task.x, task.y, NoNumber{}, [&](const Batch<batch_columns>& batch) {
#pragma unroll
        for (int j = 0; j < batch_columns; j++) keys.refill(parts[j], batch.column[j]);
        const int entry = slots.entry(batch.first, task.y);
        Dots dots = Dots::filled(0);
#pragma unroll
        for (int s = 0; s < unroll; s++) add_dot(dots.word[s], query[s % bundle_rows], parts[s / bundle_rows]);
        // Each lane names its own range, in which its slot is its entry, or which is empty.
        store_dots(dots, unsigned(entry) - slots.slot, entry + 1, scores, {order, heads, place.head});
    });
}
