// SpMV with a team of lane groups for each row, as large as the row needs. See teams.cuh. Every lane then has about the
// same few entries, and a long row is summed within one block, which suits small graphs with hubs.
//
// block_size   threads in a block
// lanes        lanes in a group
// unroll       gathers that a lane has in flight
// hub_rounds   a row is split across blocks when a block's lanes would each take more rounds than this
// narrow_columns  column indices are stored in 16 bits
#include "spmv_output.cuh"
#include "strided_dot.cuh"
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(block_size)
spmv_teams(int hub_blocks, const int4* __restrict__ tasks, const int2* __restrict__ hubs, const column_t* __restrict__ columns,
           const stored_t* __restrict__ values, unsigned* tickets, sum_t* partials, const value_t* __restrict__ x,
           OUTPUT_PARAMETERS) {
    Output output = OUTPUT;
    const Team team(tasks, blockIdx.x);
    Sums<1> sum{strided_dot<lanes, unroll>(columns, values, x, team.begin + threadIdx.x % lanes, team.end)};
    const auto add = [](Sums<1>& mine, const Sums<1>& other) { mine.word[0] += other.word[0]; };
    const bool ends = team.join<false>(sum, Sums<1>{}, add, 0, hub_blocks, hubs, tickets, partials);
    const value_t total = group_sum<lanes>(sum.word[0]);
    if (ends && team.leads() && threadIdx.x % lanes == 0) {
        if (blockIdx.x < hub_blocks) output.store_shared(team.row, total);
        else output.store(team.row, total);
    }
    output.finish();
}
