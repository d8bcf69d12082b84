// Sorts entries into CSR by counting, in five launches of this kernel. Within a row, an entry's place is the number of
// smaller keys, so the result does not depend on the order of the atomics. That takes the sum of the rows' squared lengths
// in steps, and is left undone if those are more than `most_steps`.
//
// If `transposing`, the entries are those of a CSR matrix of `cols` rows: `row_ids` is its columns, `column_ids` its row
// starts, and `old_order` its order or null. `values` may be null. `work` starts as zeros.
#include "walks.cuh"
#include "warp.cuh"

enum Stage { count_rows, add_up_runs, find_starts, scatter_keys, place_entries };
enum Finding { is_outside, is_unsorted, is_weighted, steps, finding_count };

extern "C" __global__ void arrange(int stage, int entries, int rows, int cols, unsigned most_steps, const index_t* row_ids,
                                   const index_t* column_ids, const value_t* values, const int* old_order, Word* work,
                                   int* slots, Word* keys, int* row_starts, int* columns, int* order, value_t* new_values) {
    const int warps = gridDim.x * blockDim.x / warp_size, lane = threadIdx.x % warp_size;
    const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / warp_size;
    int *run_totals = (int*)(work + finding_count), *lengths = run_totals + warps;
    // Each warp has a run of rows.
    const int run = rows / warps + 1, first_row = warp * run, end_row = min(first_row + run, rows + 1);
    const auto raise = [&](Finding finding, bool holds) {
        if (holds && !__ldcg(work + finding)) work[finding] = 1;
    };

    if (stage == count_rows) {
        for_each(entries, [&](int e) {
            raise(is_weighted, values && values[e] != 1);
            if (!transposing) {
                const bool falls = e && (row_ids[e] == row_ids[e - 1] ? column_ids[e] < column_ids[e - 1] : row_ids[e] < row_ids[e - 1]);
                const bool outside = Word(row_ids[e]) >= Word(rows) || Word(column_ids[e]) >= Word(cols);
                raise(is_unsorted, falls), raise(is_outside, outside);
                if (outside) return;
            }
            slots[e] = atomicAdd(lengths + row_ids[e], 1);
        });
    } else if (stage == add_up_runs) {
        int total = 0;
        Word squares = 0;
        for (int row = first_row + lane; row < end_row; row += warp_size)
            total += lengths[row], squares += Word(lengths[row]) * lengths[row];
        total = group_sum<warp_size>(total), squares = group_sum<warp_size>(squares);
        if (!lane) run_totals[warp] = total, atomicAdd(work + steps, squares);
    } else if (work[is_outside] || work[steps] > most_steps) {
        return;
    } else if (stage == find_starts) {
        int before = 0;
        for (int other = lane; other < warp; other += warp_size) before += run_totals[other];
        before = group_sum<warp_size>(before);
        for (int row = first_row + lane; row - lane < end_row; row += warp_size) {
            const int length = row < end_row ? lengths[row] : 0;
            int through = length;
            for (int distance = 1; distance < warp_size; distance *= 2)
                through += __shfl_sync(whole_warp, through, max(0, lane - distance)) * (lane >= distance);
            if (row < end_row) row_starts[row] = before + through - length;
            before += __shfl_sync(whole_warp, through, warp_size - 1);
        }
    } else if (stage == scatter_keys) {
        for_each(entries, [&](int e) { keys[row_starts[row_ids[e]] + slots[e]] = Word(transposing ? 0 : column_ids[e]) << 32 | e; });
    } else {
        for_each(entries, [&](int slot) {
            const Word key = keys[slot];
            const int e = int(key), row = row_ids[e], end = row_starts[row + 1];
            int place = row_starts[row];
#pragma unroll 8
            for (int other = place; other < end; other++) place += __ldg(keys + other) < key;
            columns[place] = transposing ? first_where(cols, [&](int old) { return column_ids[old + 1] > e; }) : int(key >> 32);
            order[place] = old_order ? old_order[e] : e;
            if (values) new_values[place] = values[e];
        });
    }
}
