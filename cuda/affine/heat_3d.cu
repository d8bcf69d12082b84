// One explicit step of the heat equation on the seven-point stencil. The faces are copied.
// Threads spread over a tile's plane, and over its depth if there are more of them. Each takes `batch` planes at a time.
#include "packs.cuh"

constexpr int line_packs = tile_k / vector, plane_packs = tile_j * line_packs;
constexpr int across = least(block_size, plane_packs);
constexpr int depth = tile_i / (block_size / across);
constexpr int batch = least(depth, 4);

__device__ __forceinline__ void step(const value_t* __restrict__ u, value_t* __restrict__ out, int planes, int rows,
                                     int cols, int first, int j, int k) {
    const auto line = [&](int i, int j) { return u + (clamped(i, planes) * rows + clamped(j, rows)) * cols; };
    Pack own[batch + 2], north[batch], south[batch];
    value_t before[batch], after[batch];
#pragma unroll
    for (int p = 0; p < batch + 2; p++) own[p] = load(line(first + p - 1, j) + k);
#pragma unroll
    for (int p = 0; p < batch; p++) {
        north[p] = load(line(first + p, j - 1) + k);
        south[p] = load(line(first + p, j + 1) + k);
        before[p] = line(first + p, j)[max(k - 1, 0)];
        after[p] = line(first + p, j)[min(k + vector, cols - 1)];
    }
#pragma unroll
    for (int p = 0; p < batch; p++) {
        const int i = first + p;
        const Pack& centre = own[p + 1];
        Pack result;
#pragma unroll
        for (int v = 0; v < vector; v++) {
            const value_t sides = (v ? centre.item[v - 1] : before[p]) + (v + 1 < vector ? centre.item[v + 1] : after[p]);
            const value_t around = own[p].item[v] + own[p + 2].item[v] + north[p].item[v] + south[p].item[v] + sides;
            const bool inside = i > 0 && i < planes - 1 && j > 0 && j < rows - 1 && k + v > 0 && k + v < cols - 1;
            result.item[v] = inside ? value_t(0.125) * around + value_t(0.25) * centre.item[v] : centre.item[v];
        }
        if (i < planes) store(out + ((long long)i * rows + j) * cols + k, result);
    }
}

extern "C" __global__ void __launch_bounds__(block_size)
heat_3d(const value_t* __restrict__ u, value_t* __restrict__ out, int planes, int rows, int cols) {
    const int tiles_k = tiles_in(cols, tile_k), tiles_j = tiles_in(rows, tile_j);
    const int front = blockIdx.x / tiles_k / tiles_j * tile_i + threadIdx.x / across * depth;
    const int top = blockIdx.x / tiles_k % tiles_j * tile_j, left = blockIdx.x % tiles_k * tile_k;
#pragma unroll 1
    for (int i = front; i < min(planes, front + depth); i += batch)
#pragma unroll 1
        for (int place = threadIdx.x % across; place < plane_packs; place += across) {
            const int j = top + place / line_packs, k = left + place % line_packs * vector;
            if (j < rows && k < cols) step(u, out, planes, rows, cols, i, j, k);
        }
}
