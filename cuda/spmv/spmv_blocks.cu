// SpMV on dense blocks that join two nodes of `unknowns` rows each. A thread takes one column of a node's blocks.
//
// block_size      threads in a thread block
// lanes           a node's blocks are dealt out to so many threads for each column
// unroll          blocks that a thread has in flight
// mirrored        only the blocks on and above the diagonal are stored, and the others are read from there, transposed
// narrow_columns  a block's column is stored in 16 bits
//
// A node's blocks are starts[node] onwards. Each has its column, counted from the node, and if mirrored, the place of
// its values, which lie row by row.
#include "padding.cuh"
#include "spmv_output.cuh"
#include "stored_values.cuh"

constexpr int node_threads = unknowns * lanes, nodes_per_block = block_size / node_threads;
using distance_t = Select<narrow_columns != 0, short, int>::type;

struct Column {
    const distance_t* distances;
    const int* homes;
    const stored_t* values;
    const value_t* x;  // at this column of the node's own block
    int column;
    value_t sum[unknowns];

    template <int count, bool skips_padding> __device__ __forceinline__ void add(int first, int end) {
        stored_t slot[count][unknowns];
        value_t operand[count];
#pragma unroll
        for (int k = 0; k < count; k++) {
            const int block = min(first + k * lanes, end - 1), distance = __ldg(distances + block);
            const bool is_flipped = mirrored && distance < 0;
            const int place = (mirrored ? __ldg(homes + block) : block) * unknowns * unknowns + column * (is_flipped ? unknowns : 1);
#pragma unroll
            for (int row = 0; row < unknowns; row++) slot[k][row] = __ldg(values + (place + row * (is_flipped ? 1 : unknowns)));
            operand[k] = first + k * lanes < end ? __ldg(x + distance * unknowns) : value_t(0);
        }
#pragma unroll
        for (int k = 0; k < count; k++) {
#pragma unroll
            for (int row = 0; row < unknowns; row++)
                if (!skips_padding || is_entry(slot[k][row])) sum[row] += value_of(slot[k][row], values) * operand[k];
        }
    }

    // Returns whether a sum is NaN.
    template <int count, bool skips_padding> __device__ __forceinline__ bool add_all(int begin, int end) {
#pragma unroll
        for (int row = 0; row < unknowns; row++) sum[row] = 0;
#pragma unroll 1
        for (int first = begin; first < end; first += count * lanes) add<count, skips_padding>(first, end);
        bool has_nan = false;
#pragma unroll
        for (int row = 0; row < unknowns; row++) has_nan |= sum[row] != sum[row];
        return has_nan;
    }
};

extern "C" __global__ void __launch_bounds__(block_size)
spmv_blocks(int nodes, const int* __restrict__ starts, const distance_t* __restrict__ distances,
            const int* __restrict__ homes, const stored_t* __restrict__ values, const value_t* __restrict__ x,
            OUTPUT_PARAMETERS) {
    const int first_node = blockIdx.x * nodes_per_block, end_node = min(first_node + nodes_per_block, nodes);
    const int node = min(first_node + int(threadIdx.x / node_threads), end_node), column = threadIdx.x % unknowns;
    const int begin = __ldg(starts + node) + threadIdx.x / unknowns % lanes, end = __ldg(starts + min(node + 1, end_node));
    Column mine{distances, homes, values, x + (node * unknowns + column), column, {}};
    // Padding is a zero, which does harm only beside a number that is not finite.
    if (mine.add_all<unroll, false>(begin, end)) mine.add_all<1, true>(begin, end);

    __shared__ value_t shares[block_size * unknowns];
#pragma unroll
    for (int row = 0; row < unknowns; row++) shares[threadIdx.x * unknowns + row] = mine.sum[row];
    __syncthreads();
    Output output = OUTPUT;
    if (threadIdx.x < (end_node - first_node) * unknowns) {
        const value_t* own = shares + (threadIdx.x - column) * node_threads + column;
        value_t sum = 0;
#pragma unroll
        for (int each = 0; each < node_threads; each++) sum += own[each * unknowns];
        output.store(first_node * unknowns + threadIdx.x, sum);
    }
    output.finish();
}
