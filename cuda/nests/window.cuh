// A block's window of a stencil's arrays, in which it takes several time steps without leaving shared memory.
//
// Every cell is updated in every step, so wrong values creep in from the window's edge. Neighbouring windows overlap by
// as far as those get, and each stores only its middle. A margin around the window lets the edge's cells read beyond it.
#pragma once
#include "numbers.cuh"

template <int tile_i, int tile_j, int threads, int margin_i, int margin_j>
struct Window {
    static constexpr int across = least(tile_j, threads), strip = tile_i * across / threads;
    static constexpr int pitch = tile_j + 2 * margin_j, size = (tile_i + 2 * margin_i) * pitch;
    static_assert(tile_j % across == 0 && strip * threads == tile_i * across, "the threads must tile the window");
    const int first_i, first_j;

    // Calls work(cell, i, j). A thread has a strip of rows, so that it loads a value once for all of them.
    template <typename Work>
    __device__ __forceinline__ void each(Work work) const {
        const int top = threadIdx.x / across * strip, left = threadIdx.x % across;
        const int corner = (margin_i + top) * pitch + margin_j + left;
#pragma unroll
        for (int j = 0; j < tile_j; j += across)
#pragma unroll
            for (int i = 0; i < strip; i++) work(corner + i * pitch + j, first_i + top + i, first_j + left + j);
    }
};
