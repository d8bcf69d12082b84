// A checksum for each `run` columns of an array of 64-bit ids, whose strides are in elements. It stores them, or else it
// stops the program if one is not what was stored.
#include "walks.cuh"
#include "warp.cuh"

extern "C" __global__ void checksums(int storing, int run, int rows, int length, unsigned row_stride, unsigned stride,
                                     const Word* __restrict__ ids, Word* sums) {
    const int lane = threadIdx.x % warp_size, warps = gridDim.x * blockDim.x / warp_size;
    for (int piece = (blockIdx.x * blockDim.x + threadIdx.x) / warp_size; Word(piece) * run < length; piece += warps) {
        const int end = min(length, piece * run + run);
        Word sum = 0;
        for (Word row = 0; row < rows; row++) {
#pragma unroll 8
            for (int place = piece * run + lane; place < end; place += warp_size) {
                Word word = __ldcs(ids + row * row_stride + Word(place) * stride) + (row << 32 | place) * 0x9E3779B97F4A7C15ull;
                word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
                sum += word ^ word >> 27;
            }
        }
        sum = group_sum<warp_size>(sum);
        if (lane) continue;
        if (storing) sums[piece] = sum;
        else assert(sums[piece] == sum && "autotune_lib: edge_index was overwritten behind torch's back. Pass a new tensor");
    }
}
