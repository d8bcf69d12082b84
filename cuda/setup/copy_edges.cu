// Copies edges, whose arrays have strides in elements, and counts each row's. `weights` may be null.
// counts[rows] becomes 1 if an edge lies outside the matrix. All counts start as zeros.
#include "walks.cuh"

extern "C" __global__ void copy_edges(int edges, int rows, int cols, int row_stride, int column_stride, int weight_stride,
                                      const long long* row_ids, const long long* column_ids, const float* weights,
                                      long long* new_ids, float* new_weights, float* counts) {
    for_each(edges, [&](long long edge) {
        const long long row = new_ids[edge] = row_ids[edge * row_stride];
        const long long column = new_ids[edges + edge] = column_ids[edge * column_stride];
        if (weights) new_weights[edge] = weights[edge * weight_stride];
        if (Word(row) < Word(rows) && Word(column) < Word(cols)) atomicAdd(counts + row, 1.0f);
        else counts[rows] = 1;
    });
}
