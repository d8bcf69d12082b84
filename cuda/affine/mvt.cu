// x1 = a y1 and x2 = transpose(a) y2, reading a once.
// A group of lanes takes a row of the tile at a time. Each block writes its share of both results.
#include "last_block.cuh"
#include "packs.cuh"
#include "warp.cuh"

constexpr int lanes = least(warp_size, tile_j / vector), groups = block_size / lanes;
constexpr int packs = tile_j / (lanes * vector);
constexpr int batch = least(tile_i / groups, packs >= 8 ? 1 : 8 / packs);

// result[first ..] is the sum of `count` arrays of shares.
template <int tile>
__device__ __forceinline__ void add_shares(value_t* result, const value_t* shares, int count, int first, int length) {
    for (int at = first + threadIdx.x; at < min(length, first + tile); at += block_size) {
        value_t sum = 0;
#pragma unroll 16
        for (int share = 0; share < count; share++) sum += __ldcg(shares + (long long)share * length + at);
        result[at] = sum;
    }
}

extern "C" __global__ void __launch_bounds__(block_size)
mvt(const value_t* __restrict__ a, const value_t* __restrict__ y1, const value_t* __restrict__ y2, value_t* x1,
    value_t* x2, int rows, int cols, unsigned* tickets, value_t* row_shares, value_t* col_shares) {
    extern __shared__ Pack staged[];
    value_t* const group_sums = (value_t*)staged;  // [groups][tile_j]
    const int tiles_i = max(1, tiles_in(rows, tile_i)), tiles_j = max(1, tiles_in(cols, tile_j));
    const int block_i = blockIdx.x / tiles_j, block_j = blockIdx.x % tiles_j, top = block_i * tile_i;
    const int group = threadIdx.x / lanes, offset = threadIdx.x % lanes * vector, left = block_j * tile_j + offset;

    Pack factors[packs], col_sums[packs] = {};
#pragma unroll
    for (int p = 0; p < packs; p++)
        factors[p] = left + p * lanes * vector < cols ? load(y1 + left + p * lanes * vector) : Pack{};
#pragma unroll 1
    for (int first = top; first < min(rows, top + tile_i); first += groups * batch) {
        Pack entries[batch][packs];
        value_t factor[batch];
#pragma unroll
        for (int r = 0; r < batch; r++) {
            const int i = first + r * groups + group;
            factor[r] = i < rows ? y2[i] : 0;
#pragma unroll
            for (int p = 0; p < packs; p++) {
                const int j = left + p * lanes * vector;
                entries[r][p] = i < rows && j < cols ? load(a + (long long)i * cols + j) : Pack{};
            }
        }
#pragma unroll
        for (int r = 0; r < batch; r++) {
            const int i = first + r * groups + group;
            value_t sum = 0;
#pragma unroll
            for (int p = 0; p < packs; p++)
#pragma unroll
                for (int v = 0; v < vector; v++) {
                    sum += entries[r][p].item[v] * factors[p].item[v];
                    col_sums[p].item[v] += entries[r][p].item[v] * factor[r];
                }
            sum = group_sum<lanes>(sum);
            if (!offset && i < rows) row_shares[(long long)block_j * rows + i] = sum;
        }
    }

#pragma unroll
    for (int p = 0; p < packs; p++) store(group_sums + group * tile_j + offset + p * lanes * vector, col_sums[p]);
    __syncthreads();
    for (int j = threadIdx.x; j < min(tile_j, cols - block_j * tile_j); j += block_size) {
        value_t sum = 0;
#pragma unroll
        for (int other = 0; other < groups; other++) sum += group_sums[other * tile_j + j];
        col_shares[(long long)block_i * cols + block_j * tile_j + j] = sum;
    }
    if (is_last_of(tiles_j, tickets + block_i)) add_shares<tile_i>(x1, row_shares, tiles_j, top, rows);
    if (is_last_of(tiles_i, tickets + tiles_i + block_j)) add_shares<tile_j>(x2, col_shares, tiles_i, block_j * tile_j, cols);
}
