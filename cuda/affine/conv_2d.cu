// out[i][j] is the sum of image[i + p][j + q] * weights[p][q], wherever the weights lie wholly on the image.
// Weights are held in registers, part_p x part_q at a time. `ragged` says that the last parts are smaller.
#include "strips.cuh"

constexpr int line_packs = tiles_in(vector + part_q - 1, vector);

extern "C" __global__ void __launch_bounds__(block_size)
conv_2d(const value_t* __restrict__ image, const value_t* __restrict__ weights, value_t* __restrict__ out, int rows,
        int cols, int height, int breadth) {
    const int out_rows = rows - height + 1, out_cols = cols - breadth + 1;
    for_pieces(out_rows, out_cols, [=](int top, int j) {
        Pack sums[batch] = {};
        const auto add_part = [&](int first_p, int first_q) {
            const auto exists = [&](int p, int q) { return !ragged || (first_p + p < height && first_q + q < breadth); };
            value_t weight[part_p][part_q];
#pragma unroll
            for (int p = 0; p < part_p; p++)
#pragma unroll
                for (int q = 0; q < part_q; q++)
                    weight[p][q] = exists(p, q) ? weights[(long long)(first_p + p) * breadth + first_q + q] : 0;
#pragma unroll
            for (int r = 0; r < batch + part_p - 1; r++) {
                const value_t* row = image + clamped(top + first_p + r, rows) * cols;
                Pack line[line_packs];
#pragma unroll
                for (int n = 0; n < line_packs; n++) line[n] = load(row + min(j + first_q + n * vector, cols - vector));
#pragma unroll
                for (int p = 0; p < part_p; p++)
#pragma unroll
                    for (int q = 0; q < part_q; q++)
#pragma unroll
                        for (int v = 0; v < vector; v++)
                            if (r >= p && r - p < batch && exists(p, q))
                                sums[r - p].item[v] += weight[p][q] * line[(q + v) / vector].item[(q + v) % vector];
            }
        };
        if constexpr (one_part) add_part(0, 0);
        else
            for (int first_p = 0; first_p < height; first_p += part_p)
                for (int first_q = 0; first_q < breadth; first_q += part_q) add_part(first_p, first_q);
#pragma unroll
        for (int r = 0; r < batch; r++) {
            value_t* to = out + (long long)(top + r) * out_cols + j;
            if (top + r >= out_rows) break;
            if constexpr (packed_out) store(to, sums[r]);
            else
#pragma unroll
                for (int v = 0; v < vector; v++)
                    if (j + v < out_cols) to[v] = sums[r].item[v];
        }
    });
}
