// Another last step for an SpMV kernel, which multigrid and sums of operators use: y = alpha * (A x) plus multiples of
// two other vectors. A vector whose factor is 0 is not read. It takes the place of spmv_output.cuh.
#define OUTPUT_PARAMETERS \
    value_t* y, value_t alpha, const value_t* first, value_t of_first, const value_t* second, value_t of_second
#define OUTPUT Output{y, first, second, alpha, of_first, of_second}

struct Output {
    value_t* y;
    const value_t *first, *second;
    value_t alpha, of_first, of_second;

    __device__ __forceinline__ void store(unsigned row, value_t sum) const {
        y[row] = alpha * sum + (of_first ? of_first * first[row] : 0) + (of_second ? of_second * second[row] : 0);
    }

    __device__ __forceinline__ void store_shared(unsigned row, value_t sum) const { store(row, sum); }
    __device__ __forceinline__ void finish() const {}
};
