// c = a b, for arrays packed by rows.
constexpr int tile_depth = tile_k;
#include "product.cuh"

constexpr int band_tiles = 1024 / tile_m;  // blocks that run together cover a near-square part of c, to share L2

extern "C" __global__ void __launch_bounds__(block_size, resident)
gemm(const value_t* __restrict__ a, const value_t* __restrict__ b, value_t* __restrict__ c, int m, int n, int k) {
    const int in_band = band_tiles * tiles_in(n, tile_n), first = blockIdx.x / in_band * band_tiles;
    const int height = min(band_tiles, tiles_in(m, tile_m) - first), place = blockIdx.x % in_band;
    const int top = (first + place % height) * tile_m, side = place / height * tile_n;

    const value_t *from_a = a + (long long)top * k, *from_b = b + side;
    int depth_left = k;
    Product product;
    const auto fetch = [&](LeftSlice& left, RightSlice& right, bool stays) {
        const int move = stays ? 0 : tile_k;
        from_a += move, from_b += (long long)move * n, depth_left -= move;
        left.fetch(from_a, k, m - top, depth_left);
        right.fetch(from_b, n, depth_left, n - side);
    };
    product.add(tiles_in(k, tile_k), fetch, [](RightSlice&) {});
    product.write(c + (long long)top * n + side, n, m - top, n - side);
}
