// One pass over a square CSR matrix: whether it is its own transpose, bit for bit, and what blocks it is made of.
// programs/symmetry.py explains the findings, which start as zeros, as the sketches do.
#include "walks.cuh"
#include "warp.cuh"

enum Finding { is_asymmetric, is_unsorted, reach, first_marks };
constexpr int least_unknowns = 2, sizes = 5, most_scanned = 1024;

// The entry of a row that has this column, or -1. A long row that is not sorted may hide it.
__device__ __forceinline__ int entry_at(const int* row_starts, const int* columns, int row, int column) {
    const int begin = row_starts[row], length = row_starts[row + 1] - begin;
    const int guess = first_where(length, [&](int each) { return columns[begin + each] >= column; });
    if (guess < length && columns[begin + guess] == column) return begin + guess;
    for (int each = 0; each < length && length <= most_scanned; each++)
        if (columns[begin + each] == column) return begin + each;
    return -1;
}

// With `slot_bits` of 0, it looks only at the symmetry. `values` may be null.
extern "C" __global__ void find_symmetry(int rows, int entries, int slot_bits, const int* row_starts, const int* columns,
                                         const bits_t* values, int* findings, unsigned* sketches) {
    int furthest = 0;
    for_each(entries, [&](int entry) {
        const bool may_be_symmetric = !__ldcg(findings + is_asymmetric);
        if (!may_be_symmetric && !slot_bits) return;
        const int row = first_where(rows, [&](int each) { return row_starts[each + 1] > entry; }), column = columns[entry];
        if (may_be_symmetric) {
            const int mirror = entry_at(row_starts, columns, column, row);
            if (mirror < 0 || (values && values[mirror] != values[entry])) findings[is_asymmetric] = 1;
            if (entry > row_starts[row] && columns[entry - 1] >= column) findings[is_unsorted] = 1;
        }
        furthest = max(furthest, max(column - row, row - column));
#pragma unroll
        for (int size = 0; size < sizes; size++) {
            const int unknowns = least_unknowns + size;
            if (!slot_bits || rows % unknowns) continue;
            const Word slot = mixed(Word(row / unknowns) << 32 | column / unknowns) & ((Word(1) << slot_bits) - 1);
            if (slot >= sketch_bits) continue;
            const unsigned bit = 1u << slot % 32;
            if (!(atomicOr(sketches + (size * sketch_bits + slot) / 32, bit) & bit)) atomicAdd(findings + first_marks + size, 1);
        }
    });
    if (furthest > __ldcg(findings + reach)) atomicMax(findings + reach, furthest);
}
