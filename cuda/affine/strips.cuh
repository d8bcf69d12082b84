// Shares a block's tile_i x tile_j tile among its threads, in pieces of `batch` rows and one pack.
// A thread loads a whole piece before it stores any of it, so that many loads are in flight.
#pragma once
#include "packs.cuh"

constexpr int across = least(block_size, tile_j / vector);
constexpr int strip_rows = tile_i / (block_size / across);
constexpr int batch = least(strip_rows, 4);

// Calls work(first row, first column) for each of this thread's pieces that begins inside the array.
template <typename Work>
__device__ __forceinline__ void for_pieces(int rows, int cols, Work work) {
    const int top = blockIdx.x / tiles_in(cols, tile_j) * tile_i + threadIdx.x / across * strip_rows;
    const int left = blockIdx.x % tiles_in(cols, tile_j) * tile_j;
#pragma unroll 1
    for (int j = left + threadIdx.x % across * vector; j < min(cols, left + tile_j); j += across * vector)
#pragma unroll 1
        for (int i = top; i < min(rows, top + strip_rows); i += batch) work(i, j);
}
