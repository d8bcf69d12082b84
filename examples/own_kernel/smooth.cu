// Blends each value with the mean of the two rows around it. `value_t` and the spec's parameters are already defined.
extern "C" __global__ void smooth(const value_t* u, value_t* out, value_t weight, int rows, int cols) {
    const int top = blockIdx.y * tile_i, left = blockIdx.x * tile_j;
    for (int j = left + threadIdx.x; j < min(cols, left + tile_j); j += block_size)
        for (long long i = top; i < min(rows, top + tile_i); i++) {
            const value_t above = u[(i > 0 ? i - 1 : i) * cols + j], below = u[(i < rows - 1 ? i + 1 : i) * cols + j];
            out[i * cols + j] = (1 - weight) * u[i * cols + j] + weight * (above + below) / 2;
        }
}
