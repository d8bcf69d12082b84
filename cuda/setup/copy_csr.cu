// Checks a caller's CSR structure, and copies it into 32 bits unless `columns` is null. `findings` starts as zeros.
#include "walks.cuh"

enum Finding { is_wrong, is_weighted };

extern "C" __global__ void copy_csr(int entries, int rows, int cols, const index_t* __restrict__ starts,
                                    const index_t* __restrict__ ids, const value_t* __restrict__ values,
                                    int* __restrict__ row_starts, int* __restrict__ columns, int* findings) {
    bool wrong = false, weighted = false;
    for_each(rows + 1, [&](int row) {
        const index_t start = starts[row];
        wrong |= (row == 0 && start != 0) || (row == rows ? start != entries : start > starts[row + 1]);
        if (columns) row_starts[row] = start;
    });
    for_each(entries, [&](int entry) {
        const index_t column = ids[entry];
        wrong |= Word(column) >= Word(cols);
        weighted = weighted || values[entry] != 1;
        if (columns) columns[entry] = column;
    });
    if (wrong) findings[is_wrong] = 1;
    if (weighted && !__ldcg(findings + is_weighted)) findings[is_weighted] = 1;
}
