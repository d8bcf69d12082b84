// One pass over a CSR matrix for its fingerprint and the counts behind its features.
// matrix/hashing.py and matrix/features.py define both. All buffers start as zeros.

#include "walks.cuh"
#include "warp.cuh"

enum Total { row_max, squared_lengths, slice_lengths, diagonals, bundle_marks, panel_marks, start_hash, column_hash,
             total_count };

__device__ __forceinline__ Word mix(Word high, unsigned low) { return mixed(high << 32 | low); }

// Whether this thread is the first to set the bit. Reading first spares a popular bit most of its atomics.
__device__ __forceinline__ bool claim(unsigned* bits, Word index) {
    const unsigned bit = 1u << index % 32;
    return !(__ldcg(bits + index / 32) & bit) && !(atomicOr(bits + index / 32, bit) & bit);
}

extern "C" __global__ void features(int rows, int entries, int slot_bits, const int* row_starts, const int* columns,
                                  Word* totals, unsigned* sketches, unsigned* used_diagonals) {
    const Word thread = Word(blockIdx.x) * blockDim.x + threadIdx.x, threads = Word(gridDim.x) * blockDim.x;
    const int lane = threadIdx.x % warp_size;
    const Word slots = Word(1) << slot_bits;
    Word mine[total_count] = {};

    for (Word row = thread; row - lane <= rows; row += threads) {
        const int length = row < rows ? row_starts[row + 1] - row_starts[row] : 0;
        const Word longest = __reduce_max_sync(whole_warp, length);
        mine[row_max] = longest > mine[row_max] ? longest : mine[row_max];
        mine[squared_lengths] += Word(length) * length;
        if (lane == 0) mine[slice_lengths] += longest;
        if (row <= rows) mine[start_hash] += mix(row, row_starts[row]);
    }

    for (Word entry = thread; entry < entries; entry += threads) {
        const int row = first_where(rows, [&](int each) { return row_starts[each + 1] > entry; });
        const unsigned column = columns[entry];
        mine[column_hash] += mix(entry, column);
        mine[diagonals] += claim(used_diagonals, Word(column) + rows - row);
        const Word in_bundle = mix(row / bundle_rows, column) & (slots - 1);
        const Word in_panel = mix(row / panel_rows, column) & (slots - 1);
        if (in_bundle < sketch_bits) mine[bundle_marks] += claim(sketches, in_bundle);
        if (in_panel < sketch_bits) mine[panel_marks] += claim(sketches, sketch_bits + in_panel);
    }

    if (lane == 0) atomicMax(totals + row_max, mine[row_max]);
#pragma unroll
    for (int total = row_max + 1; total < total_count; total++) {
        const Word sum = group_sum<warp_size>(mine[total]);
        if (lane == 0) atomicAdd(totals + total, sum);
    }
}
