// Tasks as in teams.cuh, with no sort. Row r has tasks[r], and idle tasks follow up to `padded_rows`. A row of more than
// `short_row` entries instead gets a team, and those teams fill the space before `tasks` backwards. A row of more than
// `hub_length` gets blocks of `groups` tasks, which a second launch writes, with `tasks` at the place of the first.
// Where a team or a hub lies varies, but not how its row is summed. `counts` starts as zeros.
#include "walks.cuh"

enum Count { teams, hub_blocks, placed_blocks };

extern "C" __global__ void quick_tasks(int rows, int padded_rows, int short_row, int team, int hub_length, int groups,
                                       const int* row_starts, int4* tasks, int2* hubs, int* counts) {
    for_each(padded_rows, [&](int row) {
        const int first = row < rows ? row_starts[row] : 0, length = row < rows ? row_starts[row + 1] - first : 0;
        const int blocks = length > hub_length ? (length - 1) / hub_length + 1 : 0;
        const auto cut = [&](int4* own, int pieces, int members) {
            const auto start = [&](long long piece) { return first + int(length * piece / pieces); };
            for (int piece = 0; piece < pieces; piece++) own[piece] = {start(piece), start(piece + 1), row, members};
        };
        if (hubs) {
            const int first_block = blocks ? atomicAdd(counts + placed_blocks, blocks) : 0;
            for (int block = 0; block < blocks; block++) hubs[first_block + block] = {first_block, blocks};
            return cut(tasks + (long long)first_block * groups, blocks * groups, groups);
        }
        tasks[row] = row < rows && length <= short_row ? int4{first, first + length, row, 1} : int4{0, 0, -1, 1};
        if (blocks) atomicAdd(counts + hub_blocks, blocks);
        else if (length > short_row) cut(tasks - team * (atomicAdd(counts + teams, 1) + 1ll), team, team);
    });
}
