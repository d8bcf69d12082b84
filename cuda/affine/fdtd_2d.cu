// One time step of the 2-D finite-difference time-domain method, in one pass.
// The new hz needs the new ex to its right and the new ey below it, which a thread works out again for itself.
#include "strips.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
fdtd_2d(const value_t* __restrict__ ex, const value_t* __restrict__ ey, const value_t* __restrict__ hz,
        value_t* __restrict__ new_ex, value_t* __restrict__ new_ey, value_t* __restrict__ new_hz, value_t source,
        int rows, int cols) {
    for_pieces(rows, cols, [=](int top, int j) {
        Pack h[batch + 2], x[batch], y[batch + 1];
        value_t h_before[batch], h_after[batch], x_after[batch];
#pragma unroll
        for (int r = 0; r < batch + 2; r++) h[r] = load(hz + clamped(top + r - 1, rows) * cols + j);
#pragma unroll
        for (int r = 0; r <= batch; r++) y[r] = load(ey + clamped(top + r, rows) * cols + j);
#pragma unroll
        for (int r = 0; r < batch; r++) {
            const long long row = clamped(top + r, rows) * cols;
            x[r] = load(ex + row + j);
            x_after[r] = ex[row + min(j + vector, cols - 1)];
            h_after[r] = hz[row + min(j + vector, cols - 1)];
            h_before[r] = hz[row + max(j - 1, 0)];
        }
#pragma unroll
        for (int r = 0; r <= batch; r++)
#pragma unroll
            for (int v = 0; v < vector; v++)
                y[r].item[v] = top + r ? y[r].item[v] - value_t(0.5) * (h[r + 1].item[v] - h[r].item[v]) : source;
#pragma unroll
        for (int r = 0; r < batch; r++) {
            Pack own = h[r + 1];
            x_after[r] -= value_t(0.5) * (h_after[r] - own.item[vector - 1]);
#pragma unroll
            for (int v = 0; v < vector; v++)
                if (j + v) x[r].item[v] -= value_t(0.5) * (own.item[v] - (v ? own.item[v - 1] : h_before[r]));
#pragma unroll
            for (int v = 0; v < vector; v++) {
                const value_t east = v + 1 < vector ? x[r].item[v + 1] : x_after[r];
                if (top + r < rows - 1 && j + v < cols - 1)
                    own.item[v] -= value_t(0.7) * (east - x[r].item[v] + y[r + 1].item[v] - y[r].item[v]);
            }
            if (top + r < rows) {
                const long long at = (long long)(top + r) * cols + j;
                store(new_ex + at, x[r]);
                store(new_ey + at, y[r]);
                store(new_hz + at, own);
            }
        }
    });
}
