// The transpose of a CSR matrix. `rising` is the stable order of its columns, and `old_order` may be null.
#include "walks.cuh"

extern "C" __global__ void transposed_csr(int entries, int old_rows, int rows, const int* old_starts, const int* old_columns,
                                          const int* old_order, const long long* rising, int* row_starts, int* columns,
                                          int* order) {
    for_each(rows + 1, [&](int row) {
        row_starts[row] = first_where(entries, [&](int e) { return old_columns[rising[e]] >= row; });
    });
    for_each(entries, [&](int entry) {
        const int old = int(rising[entry]);
        columns[entry] = first_where(old_rows, [&](int row) { return old_starts[row + 1] > old; });
        order[entry] = old_order ? old_order[old] : old;
    });
}
