// Attention in one pass on the tensor cores, dense within each panel's columns and masked. See strips.cuh, which has
// the parameters. Each warp keeps a running softmax of its own, and each slab of v works out the scores for itself.
//
// slab_features  the most features of v that a block takes
#include "online_softmax.cuh"
#include "strip_scores.cuh"
#include "strip_sums.cuh"

using State = Sums<chunk_items + 2>;

// The running softmax of rows g and g + 8. A lane's totals are of its own cells.
struct RunningRows {
    float largest[2] = {no_scores<2>().word[0], no_scores<2>().word[0]}, total[2] = {}, factors[2];

    // Replaces each score by its weight. What was summed before must then be multiplied by `factors`.
    __device__ __forceinline__ void weigh(Cells<float>& cells) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float most = largest[r];
#pragma unroll
            for (int n = 0; n < 8; n++) most = larger(most, cells.at[n / 2][2 * r + n % 2]);
            most = larger(most, __shfl_xor_sync(whole_warp, most, 1));
            most = larger(most, __shfl_xor_sync(whole_warp, most, 2));
            factors[r] = exponential(largest[r] - most), largest[r] = most;
            float added = 0;
#pragma unroll
            for (int n = 0; n < 8; n++) {
                float& cell = cells.at[n / 2][2 * r + n % 2];
                added += cell = fraction_scale * exponential(cell - most);
            }
            total[r] = total[r] * factors[r] + added;
        }
    }

    __device__ __forceinline__ void hand_in() const {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const float whole = group_sum<4>(total[r]);
            if (threadIdx.x % 4 == 0) *(float2*)(WarpSums::share(r) + tile) = {largest[r], whole};
        }
    }
};

extern "C" __global__ void __launch_bounds__(block_size, resident)
attention_strips(int width, int value_width, int heads, int rows, int task_count, int split_tasks, const int4* tasks,
                 const int* used_columns, const uint2* masks, const int* row_starts, const int* columns, const int* order,
                 Ticket* tickets, float* partials, const value_t* q_data, const value_t* k_data,
                 const value_t* v_data, const value_t* bias, value_t* out_data, unsigned q_stride, unsigned k_stride,
                 unsigned v_stride, unsigned out_stride, float scale) {
    const Slab slab(task_count, value_width);
    const Operand q{q_data + slab.head * width, q_stride, width}, k{k_data + slab.head * width, k_stride, width};
    const Operand v{v_data + slab.head * value_width, v_stride, value_width};
    const Operand out{out_data + slab.head * value_width, out_stride, value_width};
    const EntryIndex index{order, heads, unsigned(slab.head)};

    Walk walk(tasks + 2ll * slab.task, used_columns, masks);
    Queries queries{(char*)stage};
    Keys keys{queries.memory + Queries::bytes};
    Values values{keys.memory + Keys::bytes};
    fetch_panel(queries, q, walk.panel, rows);
    keys.fetch(k, walk.next.columns);
    queries.stash();

    // Rows of v arrive while the scores are worked out, and the next rows of k while the sums are.
    RunningRows running;
    WarpSums own;
#pragma unroll 1
    while (walk.goes_on()) {
        keys.stash();
        __syncthreads();
        values.fetch(v, walk.next.columns, slab.first_feature);
        const Masks now = walk.advance();
        const bool has_entries = now.any_in_warp();
        Cells<float> cells;
        if (has_entries) {
            const Cells<value_t> biases = biased ? now.read(bias, index) : Cells<value_t>{};
            cells = scores_of(queries, keys);
#pragma unroll
            for (int n = 0; n < 16; n++) {
                float& cell = cells.at[n / 4][n % 4];
                if constexpr (is_float) cell += cell * 0;  // a lifted score that overflowed to -inf must show
                cell = biased ? cell * scale + widen(biases.at[n / 4][n % 4]) : cell * scale;
                if (!now.has(n / 4, n % 4)) cell = minus_infinity();
            }
            running.weigh(cells);
        }
        values.stash();
        __syncthreads();
        keys.fetch(k, walk.next.columns);
        if (has_entries) own.add<float_planes>(cells, values, running.factors);
    }
    __syncthreads();
    own.hand_in(), running.hand_in();

    const auto finish = [&](State state, int panel_row, int slab_feature) {
        const int row = walk.panel * panel_rows + panel_row, feature = slab.first_feature + slab_feature;
        if (row >= rows) return;
        float unlift = 1 / lift;
        if (!are_finite<chunk_items + 1>(state.word + 1)) {
            unlift = 1;
            state = no_scores<State::size>();
#pragma unroll 1
            for (int entry = row_starts[row]; entry < row_starts[row + 1]; entry++) {
                Sums<1> score{plain_dot(q, row, k, columns[entry]) * scale + (biased ? widen(bias[index(entry)]) : 0)};
                weigh(state, score);
                const Chunk chunk = v.load(columns[entry], feature);
#pragma unroll
                for (int i = 0; i < chunk_items; i++) state.word[i + 2] += score.word[0] * chunk[i];
            }
        }
        const float factor = normaliser(state) * unlift;
#pragma unroll
        for (int i = 0; i < chunk_items; i++) state.word[i + 2] *= factor;
        store_chunk(out, row, feature, state.word + 2);
    };
    const long long slot = (long long)slab.number * split_tasks + walk.first_slot;
    join_panel(walk, tickets + slot, partials + slot * panel_rows * sums_pitch, no_scores<State::size>(), MergeScores{}, finish);
}
