// Copies edges and groups them both by row and by column, with the tasks of teams.cuh for each side, in two launches.
// Entries lie in no fixed order within a group. Rows and columns count as one list of nodes, the rows first.
//
// The first launch fills `counts`, which starts as zeros, from its second element on. The second takes their running sums
// as `starts`, and leaves in their place the floats that a mean divides by. The findings follow the counts.
// The caller's arrays have strides in elements, and `weights` may be null.
#include "walks.cuh"

enum Finding { is_outside, row_teams, column_teams };

// `memory` has each side's tasks, of which the first `room` are for teams, and then these arrays of two sides each.
enum Part { ids, slots, columns, order, copied_weights };

extern "C" __global__ void group_edges(int edges, int rows, int cols, int row_stride, int column_stride, int weight_stride,
                                       int short_row, int team, int room, int row_tasks, int column_tasks,
                                       const long long* row_ids, const long long* column_ids, const float* weights,
                                       int* counts, const int* starts, int4* memory) {
    const auto part = [&](Part which) { return (int*)(memory + row_tasks + column_tasks) + 2ll * which * edges; };
    int* findings = counts + 1 + rows + cols;
    if (!starts) {
        for_each(row_tasks + column_tasks, [&](int task) { memory[task] = {0, 0, -1, 1}; });
        return for_each(edges, [&](long long edge) {
            const long long row = row_ids[edge * row_stride], column = column_ids[edge * column_stride];
            if (Word(row) >= Word(rows) || Word(column) >= Word(cols)) return void(findings[is_outside] = 1);
            part(ids)[edge] = row, part(ids)[edges + edge] = column;
            part(slots)[edge] = atomicAdd(counts + 1 + row, 1);
            part(slots)[edges + edge] = atomicAdd(counts + 1 + rows + column, 1);
            if (weights) ((float*)part(copied_weights))[edge] = weights[edge * weight_stride];
        });
    }
    if (findings[is_outside]) return;
    for_each(2 * edges, [&](int end) {
        const int side = end >= edges, edge = end - side * edges;
        const int place = starts[side * rows + part(ids)[end]] + part(slots)[end];
        part(columns)[place] = part(ids)[edge + !side * edges], part(order)[place] = edge;
    });
    for_each(rows + cols, [&](int node) {
        const int side = node >= rows, row = node - side * rows, first = starts[node], length = starts[node + 1] - first;
        int4* tasks = memory + side * row_tasks;
        ((float*)counts)[1 + node] = max(length, 1);
        if (length <= short_row) return void(tasks[room + row] = {first, first + length, row, 1});
        int4* own = tasks + team * atomicAdd(findings + row_teams + side, 1);
        const auto start = [&](long long piece) { return first + int(length * piece / team); };
        for (int piece = 0; piece < team; piece++) own[piece] = {start(piece), start(piece + 1), row, team};
    });
}
