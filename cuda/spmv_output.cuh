// The last step of every SpMV kernel: y = alpha * (A x) + beta * y.

struct Output {
    value_t* y;
    value_t alpha, beta;

    // With beta == 0 the old y is never read: it may hold NaN.
    __device__ __forceinline__ void store(unsigned row, value_t sum) const {
        y[row] = beta == 0 ? alpha * sum : alpha * sum + beta * y[row];
    }
};
