// Tasks as in teams.cuh, with no sort and no hubs. Row r has tasks[r], and idle tasks follow up to `padded_rows`.
// A row of more than `short_row` entries instead gets a team, and those teams fill the space before `tasks` backwards.
// Which team lies where varies, but not how a row is summed. findings has the teams and the longest of their rows.
#include "walks.cuh"

extern "C" __global__ void quick_tasks(int rows, int padded_rows, int short_row, int team, const int* row_starts,
                                       int4* tasks, int* findings) {
    for_each(padded_rows, [&](int row) {
        const int first = row < rows ? row_starts[row] : 0, length = row < rows ? row_starts[row + 1] - first : 0;
        tasks[row] = row < rows && length <= short_row ? int4{first, first + length, row, 1} : int4{0, 0, -1, 1};
        if (length <= short_row) return;
        int4* own = tasks - team * (atomicAdd(findings, 1) + 1ll);
        atomicMax(findings + 1, length);
        const auto start = [&](long long piece) { return first + int(length * piece / team); };
        for (int piece = 0; piece < team; piece++) own[piece] = {start(piece), start(piece + 1), row, team};
    });
}
