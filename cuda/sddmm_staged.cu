// SDDMM for dense-ish patterns. A block takes one tile: a panel of rows, and some of the columns that
// the panel uses, whose rows of k it copies into shared memory. An entry names its slot there in 16 bits.
//
// block_size      threads in a block
// lanes, vectors  the feature tile, which must cover the width; see dense_rows.cuh
// unroll          rows of k that a group has in flight
// panel_rows      rows in a panel
// tile_columns    the most columns in a tile
#include "dots.cuh"
#include "staged_rows.cuh"

// tiles[t] is (first run, end run, first in panel_columns, columns). A run is (first entry, end entry, row, unused).
extern "C" __global__ void __launch_bounds__(block_size)
sddmm_staged(int width, int heads, int tile_count, const int4* tiles, const int4* runs, const int* panel_columns,
             const unsigned short* slots, const int* order, const value_t* q, const value_t* k, entry_t* scores,
             unsigned q_stride, unsigned k_stride) {
    const Place place(tile_count, 1);
    const int4 mine = __ldg(tiles + place.block);
    const auto run_at = [&](int run) { return run < mine.y ? __ldg(runs + run) : int4{0, 0, -1, 0}; };
    int4 run = run_at(mine.x + group_in_block());
    const StagedRows keys(DenseRows::of(k, k_stride, width, place.head, 0), panel_columns + mine.z, mine.w);

#pragma unroll 1
    for (int first = mine.x; first < mine.y; first += groups_per_block) {
        const int4 next = run_at(first + groups_per_block + group_in_block());
        Query query(DenseRows::of(q, q_stride, width, place.head, 0).load(run.z));
        walk_entries<unroll, false>(slots, run.x, run.y, NoNumber{}, [&](const Batch<unroll>& batch) {
            store_dots(query.times(keys, batch), batch.first, run.y, scores, {order, heads, place.head});
        });
        run = next;
    }
}
