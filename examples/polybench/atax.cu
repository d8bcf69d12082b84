// y = a^T (a x), in two launches. Both take the matrix in tiles, with a thread for each element of one.

__global__ void times_x(const float* a, const float* x, float* product, int m, int n) {
    __shared__ float sums[tile_i][tile_j];
    const int i = blockIdx.x * tile_i + threadIdx.y;
    float sum = 0;
    if (i < m) {
#pragma unroll loop_unroll_factor
        for (int j = threadIdx.x; j < n; j += tile_j) sum += a[i * n + j] * x[j];
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (i < m && threadIdx.x == 0) {
        for (int other = 1; other < tile_j; other++) sum += sums[threadIdx.y][other];
        product[i] = sum;
    }
}

__global__ void transposed_times(const float* a, const float* product, float* y, int m, int n) {
    __shared__ float sums[tile_i][tile_j];
    const int j = blockIdx.x * tile_j + threadIdx.x;
    float sum = 0;
    if (j < n) {
#pragma unroll loop_unroll_factor
        for (int i = threadIdx.y; i < m; i += tile_i) sum += a[i * n + j] * product[i];
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (j < n && threadIdx.y == 0) {
        for (int other = 1; other < tile_i; other++) sum += sums[other][threadIdx.x];
        y[j] = sum;
    }
}
