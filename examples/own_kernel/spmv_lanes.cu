// y = alpha * (A x) + beta * y, with `lanes` neighbouring threads for each row of a CSR matrix.
// `weighted` is 0 for a matrix whose values are all 1, and `values` is then null.
extern "C" __global__ void spmv_lanes(int rows, const int* row_starts, const int* columns, const value_t* values,
                                      const value_t* x, value_t* y, value_t alpha, value_t beta) {
    const long long row = (blockIdx.x * (long long)block_size + threadIdx.x) / lanes;
    const int lane = threadIdx.x % lanes;
    value_t sum = 0;
    if (row < rows)
        for (int entry = row_starts[row] + lane; entry < row_starts[row + 1]; entry += lanes)
            sum += (weighted ? values[entry] : 1) * x[columns[entry]];
    for (int distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    // With beta == 0 the old y may hold anything, even NaN.
    if (row < rows && lane == 0) y[row] = beta == 0 ? alpha * sum : alpha * sum + beta * y[row];
}
