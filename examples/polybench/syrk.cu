// The lower triangle of c = alpha * a * a^T + beta * c. A thread works out a few elements of its block's tile.
constexpr int rows_each = tile_i / threads_y, cols_each = tile_j / threads_x;

__global__ void syrk(const float* a, float* c, float alpha, float beta, int n, int m) {
    __shared__ float left[tile_k][tile_i + 1], right[tile_k][tile_j + 1];
    const int first_i = blockIdx.y * tile_i, first_j = blockIdx.x * tile_j, thread = threadIdx.y * threads_x + threadIdx.x;
    if (first_j >= first_i + tile_i) return;

    float sums[rows_each][cols_each] = {};
    for (int first_k = 0; first_k < m; first_k += tile_k) {
        for (int cell = thread; cell < (tile_i + tile_j) * tile_k; cell += threads_x * threads_y) {
            const int row = cell / tile_k, k = cell % tile_k, source = row < tile_i ? first_i + row : first_j + row - tile_i;
            const float value = source < n && first_k + k < m ? a[source * m + first_k + k] : 0;
            (row < tile_i ? left[k][row] : right[k][row - tile_i]) = value;
        }
        __syncthreads();
        for (int k = 0; k < tile_k; k++)
            for (int y = 0; y < rows_each; y++)
                for (int x = 0; x < cols_each; x++)
                    sums[y][x] += left[k][y * threads_y + threadIdx.y] * right[k][x * threads_x + threadIdx.x];
        __syncthreads();
    }
    for (int y = 0; y < rows_each; y++) {
        for (int x = 0; x < cols_each; x++) {
            const int i = first_i + y * threads_y + threadIdx.y, j = first_j + x * threads_x + threadIdx.x;
            if (i < n && j <= i) c[i * n + j] = alpha * sums[y][x] + beta * c[i * n + j];
        }
    }
}
