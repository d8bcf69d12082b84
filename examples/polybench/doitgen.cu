// Multiplies each plane of a by the matrix c4. A thread works out a few elements of its block's tile.
constexpr int rows_each = tile_q / threads_y, cols_each = tile_p / threads_x;

__global__ void doitgen(const float* a, const float* c4, float* out, int nr, int nq, int np) {
    __shared__ float left[tile_q][tile_s + 1], right[tile_s][tile_p];
    const int r = blockIdx.z, first_q = blockIdx.y * tile_q, first_p = blockIdx.x * tile_p;
    const int thread = threadIdx.y * threads_x + threadIdx.x;

    float sums[rows_each][cols_each] = {};
    for (int first_s = 0; first_s < np; first_s += tile_s) {
        for (int cell = thread; cell < tile_q * tile_s; cell += threads_x * threads_y) {
            const int q = first_q + cell / tile_s, s = first_s + cell % tile_s;
            left[cell / tile_s][cell % tile_s] = q < nq && s < np ? a[(r * nq + q) * np + s] : 0;
        }
        for (int cell = thread; cell < tile_s * tile_p; cell += threads_x * threads_y) {
            const int s = first_s + cell / tile_p, p = first_p + cell % tile_p;
            right[cell / tile_p][cell % tile_p] = s < np && p < np ? c4[s * np + p] : 0;
        }
        __syncthreads();
        for (int s = 0; s < tile_s; s++)
            for (int y = 0; y < rows_each; y++)
                for (int x = 0; x < cols_each; x++)
                    sums[y][x] += left[y * threads_y + threadIdx.y][s] * right[s][x * threads_x + threadIdx.x];
        __syncthreads();
    }
    for (int y = 0; y < rows_each; y++) {
        for (int x = 0; x < cols_each; x++) {
            const int q = first_q + y * threads_y + threadIdx.y, p = first_p + x * threads_x + threadIdx.x;
            if (q < nq && p < np) out[(r * nq + q) * np + p] = sums[y][x];
        }
    }
}
