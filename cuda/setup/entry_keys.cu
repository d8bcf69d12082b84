// Keys that sort entries by row and then column. findings[0] says that one is outside the matrix, and findings[1] that
// they are not sorted yet.
#include "walks.cuh"

extern "C" __global__ void entry_keys(int entries, int rows, int cols, const long long* row_ids,
                                      const long long* column_ids, Word* keys, int* findings) {
    const auto key = [&](int entry) { return Word(row_ids[entry]) << 32 | Word(column_ids[entry]); };
    for_each(entries, [&](int entry) {
        keys[entry] = key(entry);
        if (Word(row_ids[entry]) >= Word(rows) || Word(column_ids[entry]) >= Word(cols)) findings[0] = 1;
        if (entry && key(entry) < key(entry - 1) && !__ldcg(findings + 1)) findings[1] = 1;
    });
}
