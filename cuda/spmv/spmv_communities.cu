// SpMV with the rows in the order of their communities. Each block caches the columns that its own tiles use most.
// See entry_tiles.cuh, which has the parameters.
#include "entry_tiles.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
spmv_communities(int tile_count, int span_tiles, const code_t* __restrict__ codes, const stored_t* __restrict__ values,
                 const int* __restrict__ first_rows, const int4* __restrict__ shared_rows,
                 const int* __restrict__ popular_columns, const int* __restrict__ row_order, unsigned* tickets,
                 unsigned long long* slots, const value_t* __restrict__ x, OUTPUT_PARAMETERS) {
    sum_tiles(tile_count, span_tiles, codes, values, first_rows, shared_rows, popular_columns + blockIdx.x * cached_columns,
              {tickets, slots}, x, OUTPUT, [=](int row) { return __ldg(row_order + row); });
}
