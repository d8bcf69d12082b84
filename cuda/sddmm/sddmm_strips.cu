// SDDMM on the tensor cores, as a dense product with each panel's columns. See strips.cuh, which has the parameters.
// Scores pass through shared memory, so that a warp writes a row's entries together.
#include "strip_scores.cuh"

struct alignas(8) StripRow {
    float scores[strip_columns];
    uint2 mask, unused[3];  // the padding spreads rows over the banks
};

extern "C" __global__ void __launch_bounds__(block_size, resident)
sddmm_strips(int width, int heads, int rows, int task_count, const int4* tasks, const int* used_columns, const uint2* masks,
             const int* columns, const int* order, const value_t* q_data, const value_t* k_data, entry_t* out,
             unsigned q_stride, unsigned k_stride) {
    const unsigned head = many_heads ? blockIdx.x / task_count : 0, lane = threadIdx.x % warp_size;
    const Operand q{q_data + head * width, q_stride, width}, k{k_data + head * width, k_stride, width};
    const EntryIndex index{order, heads, head};

    Walk walk(tasks + 2ll * (blockIdx.x - head * task_count), used_columns, masks);
    Queries queries{(char*)stage};
    Keys keys{queries.memory + Queries::bytes};
    StripRow* own_rows = (StripRow*)(keys.memory + Keys::bytes) + threadIdx.x / warp_size * side;
    const auto for_entry_of = [&](int r, auto use) {
        const uint2 mask = own_rows[r].mask;
        if (mask.x >> lane & 1) use(mask.y + __popc(mask.x & ((1u << lane) - 1)));
    };
    fetch_panel(queries, q, walk.panel, rows);
    keys.fetch(k, walk.next.columns);
    queries.stash();

#pragma unroll 1
    while (walk.goes_on()) {
        keys.stash();
        const Masks now = walk.advance();
        __syncthreads();
        keys.fetch(k, walk.next.columns);
        if (now.any_in_warp()) {
            const Cells<float> cells = scores_of(queries, keys);
#pragma unroll
            for (int n = 0; n < 8; n++) {
                StripRow& row = own_rows[lane / 4 + n % 2 * 8];
                ((float2*)row.scores)[n / 2 * 4 + lane % 4] = {cells.at[n / 2][n % 2 * 2], cells.at[n / 2][n % 2 * 2 + 1]};
                if (n < 2 && lane % 4 == 0) row.mask = now.row[n];
            }
            __syncwarp();
            if (is_float && __ballot_sync(whole_warp, !are_finite<16>((const float*)cells.at))) {
                const int first_row = walk.panel * panel_rows + warps_first_row();
#pragma unroll 1
                for (int r = 0; r < side; r++) {
                    float& score = own_rows[r].scores[lane];
                    if (!are_finite<1>(&score))
                        for_entry_of(r, [&](int entry) { score = plain_dot(q, first_row + r, k, columns[entry]); });
                }
            }
            float scores[side];
#pragma unroll
            for (int r = 0; r < side; r++) scores[r] = own_rows[r].scores[lane];
#pragma unroll
            for (int r = 0; r < side; r++) for_entry_of(r, [&](int entry) { assign(out[index(entry)], scores[r]); });
        }
        __syncthreads();
    }
}
