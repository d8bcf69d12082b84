// SpMM for neighbouring rows that share columns, as in FEM matrices. See bundles.cuh. A team of lane
// groups shares a bundle as it does a row in spmm_rows.cu.
//
// block_size      threads in a block
// lanes, vectors  the feature tile; see dense_rows.cuh
// bundle_rows     rows of y that a group sums in registers
// unroll          rows of x that a group has in flight
// piece_length    the most columns in a task
#include "bundles.cuh"
#include "spmm_sums.cuh"
#include "teams.cuh"

using BundleSums = Sums<bundle_rows * items>;
constexpr int batch_slots = unroll * bundle_rows;

__device__ __forceinline__ RowSums& row_of(BundleSums& sums, int r) { return *(RowSums*)(sums.word + r * items); }

extern "C" __global__ void __launch_bounds__(block_size)
spmm_bundles(int width, int heads, int rows, int task_blocks, int hub_blocks, const int4* tasks, const int2* hubs,
             const int* union_columns, const unsigned char* offsets, const int* bases, const int* row_starts,
             const value_t* values, const int* order, unsigned* tickets, sum_t* partials, const value_t* x,
             const entry_t* passed, value_t* y, unsigned x_stride, unsigned y_stride) {
    const Place place(task_blocks, width);
    const Team team(tasks, place.block);
    const BundleSlots slots(offsets, bases, place.block * groups_per_block + group_in_block(), lane_in_group() % batch_slots);
    const DenseRows source = DenseRows::of(x, x_stride, width, place.head, place.first_feature);
    const Weights weights{values, passed, {order, heads, place.head}};

    const BundleSums nothing = BundleSums::filled(no_rows().word[0]);
    BundleSums sums = nothing;
    RowPart parts[unroll] = {};
    walk_entries<unroll, false>(union_columns, team.begin, team.end, weights, [&](const Batch<unroll>& batch) {
        const int entry = slots.entry(batch.first, team.end);
#pragma unroll
        for (int j = 0; j < unroll; j++) source.refill(parts[j], batch.column[j]);
        const sum_t weight = has_weights && entry >= 0 ? weights(entry) : sum_t(0);
        const unsigned filled = __ballot_sync(whole_warp, entry >= 0) >> (threadIdx.x % warp_size / lanes * lanes);
#pragma unroll
        for (int s = 0; s < batch_slots; s++) {
            const sum_t factor = has_weights ? __shfl_sync(whole_warp, weight, s, lanes) : weight;
            if (filled >> s & 1) add_row(row_of(sums, s % bundle_rows), 0, factor, parts[s / bundle_rows]);
        }
    });

    const auto merge = [](BundleSums& mine, const BundleSums& other) {
#pragma unroll
        for (int i = 0; i < BundleSums::size; i++) mine.word[i] = combined(mine.word[i], other.word[i]);
    };
    if (!team.join<false>(sums, nothing, merge, place.slab, hub_blocks, hubs, tickets, partials) || !team.leads()) return;
    const DenseRows target = DenseRows::of(y, y_stride, width, place.head, place.first_feature);
#pragma unroll
    for (int r = 0; r < bundle_rows; r++)
        if (team.row * bundle_rows + r < rows) finish_row(target, team.row * bundle_rows + r, row_of(sums, r), row_starts);
}
