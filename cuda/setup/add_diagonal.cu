// Each row's entries on the diagonal, added up in their stored order. `values` is null if they are all 1.
#include "walks.cuh"

extern "C" __global__ void add_diagonal(int rows, const int* __restrict__ row_starts, const int* __restrict__ columns,
                                        const value_t* __restrict__ values, double* __restrict__ diagonal) {
    for_each(rows, [&](int row) {
        double sum = 0;
#pragma unroll 4
        for (int entry = row_starts[row]; entry < row_starts[row + 1]; entry++)
            if (columns[entry] == row) sum += values ? values[entry] : 1;
        diagonal[row] = sum;
    });
}
