// One sweep of the five-point mean. The border is copied.
#include "strips.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
jacobi_2d(const value_t* __restrict__ u, value_t* __restrict__ out, int rows, int cols) {
    for_pieces(rows, cols, [=](int top, int j) {
        Pack line[batch + 2];
        value_t before[batch], after[batch];
#pragma unroll
        for (int r = 0; r < batch + 2; r++) line[r] = load(u + clamped(top + r - 1, rows) * cols + j);
#pragma unroll
        for (int r = 0; r < batch; r++) {
            const value_t* row = u + clamped(top + r, rows) * cols;
            before[r] = row[max(j - 1, 0)];
            after[r] = row[min(j + vector, cols - 1)];
        }
#pragma unroll
        for (int r = 0; r < batch; r++) {
            const int i = top + r;
            const Pack& own = line[r + 1];
            Pack result;
#pragma unroll
            for (int v = 0; v < vector; v++) {
                const value_t west = v ? own.item[v - 1] : before[r], east = v + 1 < vector ? own.item[v + 1] : after[r];
                const value_t sum = own.item[v] + west + east + line[r].item[v] + line[r + 2].item[v];
                const bool inside = i > 0 && i < rows - 1 && j + v > 0 && j + v < cols - 1;
                result.item[v] = inside ? value_t(0.2) * sum : own.item[v];
            }
            if (i < rows) store(out + (long long)i * cols + j, result);
        }
    });
}
