// CSR SpMV with a group of lanes for each row. Rows longer than `long_row` are cut into segments of
// one warp each, which the first blocks of the grid take.
//
// block_size      threads in a block
// lanes_per_row   1 .. block_size; groups wider than a warp meet in shared memory
// unroll          gathers that each lane has in flight
// narrow_columns  column indices are stored in 16 bits
#include "split_rows.cuh"
#include "spmv_output.cuh"
#include "strided_dot.cuh"

constexpr int warps_per_block = block_size / warp_size;
constexpr int rows_per_block = block_size / lanes_per_row;
constexpr int segment_unroll = 8;
static_assert(block_size % lanes_per_row == 0, "a row's lanes must lie in one block");

// The first lane of each row's group gets the row's sum. The whole block calls this.
__device__ __forceinline__ value_t row_sum(value_t sum) {
    if constexpr (lanes_per_row <= warp_size) {
        return group_sum<lanes_per_row>(sum);
    } else {
        __shared__ value_t warp_sums[warps_per_block];
        const int warp = threadIdx.x / warp_size;
        sum = group_sum<warp_size>(sum);
        if (threadIdx.x % warp_size == 0) warp_sums[warp] = sum;
        __syncthreads();
        if (threadIdx.x % lanes_per_row == 0)
            for (int other = 1; other < lanes_per_row / warp_size; other++) sum += warp_sums[warp + other];
        return sum;
    }
}

// segments[s] is (first entry, end entry, row, the row's first segment).
extern "C" __global__ void __launch_bounds__(block_size)
spmv_csr_rows(int rows, int long_row, int segment_count, const int* __restrict__ row_starts,
              const column_t* __restrict__ columns, const stored_t* __restrict__ values,
              const int4* __restrict__ segments, const int* __restrict__ pieces_in_row, unsigned* tickets,
              unsigned long long* slots, const value_t* __restrict__ x, OUTPUT_PARAMETERS) {
    Output output = OUTPUT;
    const unsigned segment_blocks = (segment_count + warps_per_block - 1) / warps_per_block;

    if (blockIdx.x >= segment_blocks) {
        const unsigned row = (blockIdx.x - segment_blocks) * rows_per_block + threadIdx.x / lanes_per_row;
        const int lane = threadIdx.x % lanes_per_row;
        int begin = 0, end = 0;
        if (row < unsigned(rows)) {
            begin = __ldg(row_starts + row);
            end = __ldg(row_starts + row + 1);
        }
        const bool mine = row < unsigned(rows) && end - begin <= long_row;
        const value_t sum =
            row_sum(strided_dot<lanes_per_row, unroll>(columns, values, x, begin + lane, mine ? end : begin));
        if (mine && lane == 0) output.store(row, sum);
    } else if (const int index = blockIdx.x * warps_per_block + threadIdx.x / warp_size; index < segment_count) {
        const int lane = threadIdx.x % warp_size;
        const int4 segment = __ldg(segments + index);
        const int pieces = __ldg(pieces_in_row + index);
        const SplitRows split{tickets, slots};
        int ticket = 0;
        if (pieces > 1 && lane == 0) ticket = split.draw_ticket(segment.w, pieces);

        value_t sum = group_sum<warp_size>(
            strided_dot<warp_size, segment_unroll>(columns, values, x, segment.x + lane, segment.y));
        if (pieces > 1 && lane == 0) split.publish(index, sum);
        if (pieces == 1 || __shfl_sync(whole_warp, ticket, 0) == pieces - 1) {
            if (pieces > 1) sum = split.collect(segment.w, pieces, lane);
            if (lane == 0) output.store_shared(segment.z, sum);  // segments are listed in no fixed order
        }
    }
    output.finish();
}
