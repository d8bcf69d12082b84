// The segments of spmv_csr_rows.cu, and their number in `count`, which starts as zero. Where a row's segments lie
// varies, but not how it is summed.
#include "walks.cuh"

extern "C" __global__ void quick_segments(int rows, int long_row, int segment_length, const int* row_starts,
                                          int4* segments, int* pieces_in_row, int* count) {
    for_each(rows, [&](int row) {
        const int begin = row_starts[row], end = row_starts[row + 1];
        if (end - begin <= long_row) return;
        const int pieces = (end - begin - 1) / segment_length + 1, first = atomicAdd(count, pieces);
        for (int piece = 0; piece < pieces; piece++) {
            const int start = begin + piece * segment_length;
            segments[first + piece] = {start, min(start + segment_length, end), row, first};
            pieces_in_row[first + piece] = pieces;
        }
    });
}
