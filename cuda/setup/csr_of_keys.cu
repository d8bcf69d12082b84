// CSR from the keys of entry_keys.cu. `rising` sorts them. If they are sorted already, it and `order` are null.
#include "walks.cuh"

extern "C" __global__ void csr_of_keys(int entries, int rows, const Word* keys, const long long* rising, int* row_starts,
                                       int* columns, int* order) {
    const auto key = [&](int entry) { return keys[rising ? rising[entry] : entry]; };
    for_each(rows + 1, [&](int row) { row_starts[row] = first_where(entries, [&](int e) { return int(key(e) >> 32) >= row; }); });
    for_each(entries, [&](int entry) {
        columns[entry] = int(key(entry));
        if (rising) order[entry] = int(rising[entry]);
    });
}
