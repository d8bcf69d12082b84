// SpMM on the tensor cores, as a dense product with each panel's columns. See strips.cuh, which has the parameters.
//
// slab_features  the most features that a block takes
#include "strip_sums.cuh"

constexpr bool has_weights = weighted || given;
constexpr int weight_planes = inner ? float_planes : has_weights ? planes : 1;
constexpr float weight_scale = inner ? fraction_scale : has_weights ? lift : 1;

using weight_t = Select<given != 0, entry_t, value_t>::type;
using State = Sums<chunk_items>;

extern "C" __global__ void __launch_bounds__(block_size, resident)
spmm_strips(int width, int heads, int rows, int task_count, int split_tasks, const int4* tasks, const int* used_columns,
            const uint2* masks, const int* row_starts, const int* columns, const value_t* values, const int* order,
            Ticket* tickets, float* partials, const value_t* x_data, const entry_t* passed, value_t* y_data,
            unsigned x_stride, unsigned y_stride) {
    const Slab slab(task_count, width);
    const Operand x{x_data + slab.head * width, x_stride, width}, y{y_data + slab.head * width, y_stride, width};
    const weight_t* weights = given ? (const weight_t*)passed : (const weight_t*)values;
    const auto index = [&](int entry) { return given ? EntryIndex{order, heads, unsigned(slab.head)}(entry) : entry; };

    Walk walk(tasks + 2ll * slab.task, used_columns, masks);
    Values staged{(char*)stage};
    Cells<weight_t> next_weights;
    const auto fetch = [&] {
        staged.fetch(x, walk.next.columns, slab.first_feature);
        if constexpr (has_weights) next_weights = walk.next.masks.read(weights, index);
    };
    WarpSums own;
    fetch();
#pragma unroll 1
    while (walk.goes_on()) {
        staged.stash();
        const Masks now = walk.advance();
        Cells<float> cells;
#pragma unroll
        for (int n = 0; n < 16; n++)
            cells.at[n / 4][n % 4] = has_weights ? weight_scale * widen(next_weights.at[n / 4][n % 4]) : now.has(n / 4, n % 4);
        __syncthreads();
        fetch();
        if (now.any_in_warp()) own.add<weight_planes>(cells, staged, {1, 1});
        __syncthreads();
    }
    own.hand_in();

    const auto merge = [](State& mine, const State& other) {
#pragma unroll
        for (int i = 0; i < chunk_items; i++) mine.word[i] += other.word[i];
    };
    const auto finish = [&](State state, int panel_row, int slab_feature) {
        const int row = walk.panel * panel_rows + panel_row, feature = slab.first_feature + slab_feature;
        if (row >= rows) return;
#pragma unroll
        for (int i = 0; i < chunk_items; i++) state.word[i] *= 1 / (weight_scale * lift);
        if (!are_finite<chunk_items>(state.word)) {
            state = State::filled(0);
#pragma unroll 1
            for (int entry = row_starts[row]; entry < row_starts[row + 1]; entry++) {
                const Chunk chunk = x.load(columns[entry], feature);
                const float weight = has_weights ? widen(weights[index(entry)]) : 1;
#pragma unroll
                for (int i = 0; i < chunk_items; i++) state.word[i] += weight * chunk[i];
            }
        }
        const float divisor = mean ? max(1, __ldg(row_starts + row + 1) - __ldg(row_starts + row)) : 1;
#pragma unroll
        for (int i = 0; i < chunk_items; i++) state.word[i] /= divisor;
        store_chunk(y, row, feature, state.word);
    };
    const long long slot = (long long)slab.number * split_tasks + walk.first_slot;
    join_panel(walk, tickets + slot, partials + slot * panel_rows * sums_pitch, State::filled(0), merge, finish);
}
