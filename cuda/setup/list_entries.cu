// Copies each entry's row, column and value out in the caller's order, or with `lengths` only each row's length.
// `values` and `order` may be null.
#include "walks.cuh"

extern "C" __global__ void list_entries(const int* row_starts, const int* columns, const value_t* values, const int* order,
                                        int rows, long long* row_ids, long long* column_ids, value_t* weights,
                                        long long* lengths) {
    if (lengths) return for_each(rows, [&](int row) { lengths[row] = row_starts[row + 1] - row_starts[row]; });
    for_each(row_starts[rows], [&](int entry) {
        const int place = order ? order[entry] : entry;
        row_ids[place] = first_where(rows, [&](int row) { return row_starts[row + 1] > entry; });
        column_ids[place] = columns[entry];
        if (values) weights[place] = values[entry];
    });
}
