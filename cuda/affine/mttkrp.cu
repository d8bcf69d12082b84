// out[i][j] is the sum of tensor[i][k][l] * c[k][j] * d[l][j].
// That is a matrix product whose right factor is made as it is staged. Blocks share the loop over k evenly.
constexpr int tile_m = tile_i, tile_n = tile_j, tile_depth = tile_l;
#include "last_block.cuh"
#include "product.cuh"

extern "C" __global__ void __launch_bounds__(block_size, resident)
mttkrp(const value_t* __restrict__ tensor, const value_t* __restrict__ c, const value_t* __restrict__ d,
       value_t* __restrict__ out, int planes, int rows, int cols, int rank, unsigned* tickets, value_t* shares) {
    const int tiles = tiles_in(planes, tile_i) * tiles_in(rank, tile_j), tile = blockIdx.x % tiles;
    const int parts = gridDim.x / tiles, part = blockIdx.x / tiles;
    const int top = tile / tiles_in(rank, tile_j) * tile_i, side = tile % tiles_in(rank, tile_j) * tile_j;
    const long long plane = (long long)rows * cols;

    int k = (long long)rows * part / parts, l = 0;
    const int steps = int((long long)rows * (part + 1) / parts - k) * tiles_in(cols, tile_l);
    RightSlice scales;
    Product product;
    const auto fetch = [&](LeftSlice& left, RightSlice& right, bool stays) {
        l += stays ? 0 : tile_l;
        if (l >= cols) l = 0, k++;
        left.fetch(tensor + top * plane + (long long)k * cols + l, plane, planes - top, cols - l);
        right.fetch(d + (long long)l * rank + side, rank, cols - l, rank - side);
        scales.fetch(c + (long long)k * rank + side, 0, cols - l, rank - side);
    };
    product.add(steps, fetch, [&](RightSlice& right) {
#pragma unroll
        for (int n = 0; n < RightSlice::count; n++)
#pragma unroll
            for (int v = 0; v < vector; v++) right.packs[n].item[v] *= scales.packs[n].item[v];
    });

    const auto share = [&](int of_part, int n) {
        return shares + ((long long)of_part * tiles + tile) * tile_i * tile_j + threadIdx.x + n * block_size;
    };
    const auto sum = [&](int n) -> value_t& { return product.sums[n / thread_n][n % thread_n]; };
#pragma unroll
    for (int n = 0; n < thread_m * thread_n; n++) *share(part, n) = sum(n), sum(n) = 0;
    if (!is_last_of(parts, tickets + tile)) return;
#pragma unroll 1
    for (int other = 0; other < parts; other++)
#pragma unroll
        for (int n = 0; n < thread_m * thread_n; n++) sum(n) += __ldcg(share(other, n));
    product.write(out + (long long)top * rank + side, rank, planes - top, rank - side);
}
