// One result for each row of a CSR matrix, from a group of `lanes` lanes. multigrid/algebra.py says what the jobs are.
// `values` is null if they are all 1, and so may `x` be.
#include "warp.cuh"

enum Job { times, largest, heaviest };

extern "C" __global__ void over_rows(int job, int rows, int lanes, const int* __restrict__ starts,
                                     const int* __restrict__ columns, const double* __restrict__ values,
                                     const void* __restrict__ given, void* __restrict__ results) {
    const double* x = (const double*)given;
    const int *labels = (const int*)given, lane = threadIdx.x % lanes, groups = blockDim.x / lanes;
    for (long long first = blockIdx.x * groups; first < rows; first += gridDim.x * groups) {
        const int row = first + threadIdx.x / lanes;
        const int begin = row < rows ? starts[row] + lane : 0, end = row < rows ? starts[row + 1] : 0;
        double number = 0;
        int label = job == heaviest && row < rows ? labels[row] : -1;
        const auto weigh = [&](double weight, int other) {
            if (other >= 0 && (weight > number || (weight == number && other > label))) number = weight, label = other;
        };
        if (job == times) {
#pragma unroll 4
            for (int entry = begin; entry < end; entry += lanes)
                number += (values ? values[entry] : 1) * (x ? x[columns[entry]] : 1);
            for (int distance = lanes / 2; distance; distance /= 2) number += __shfl_xor_sync(whole_warp, number, distance);
        } else {
#pragma unroll 4
            for (int entry = begin; entry < end; entry += lanes)
                weigh(values ? fabs(values[entry]) : 0, job == heaviest ? labels[columns[entry]] : 0);
            for (int distance = lanes / 2; distance; distance /= 2) {
                const double weight = __shfl_xor_sync(whole_warp, number, distance);
                weigh(weight, __shfl_xor_sync(whole_warp, label, distance));
            }
        }
        if (row >= rows || lane) continue;
        if (job == heaviest) ((int*)results)[row] = label;
        else ((double*)results)[row] = number;
    }
}
