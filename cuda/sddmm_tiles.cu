// BSMR's dual-path SDDMM in one launch: some warps take dense tiles to the tensor cores, and the others take the
// remainder to the CUDA cores. See tiles.cuh. A task is (panel, first tile, end tile, unused).
//
// block_size   threads in a block
// depth        chunks of a row that a lane holds at once. `wide` says that a row has more
// piece_tiles  the most tiles in a task
// reorder, similarity, density   how the format is built
#include "tiles.cuh"

constexpr int span = depth * 4 * chunk_items;
constexpr int rest_lanes = depth > 1 ? 8 : 4, rest_groups = warp_size / rest_lanes, rest_unroll = rest_batch / rest_groups;

// Eight rows, four lanes to each. A dot product may take its terms in any order, so lanes use the words as they load them.
struct Fragment {
    unsigned word[4 * depth];

    __device__ __forceinline__ void load(const Operand& operand, int row, int first_feature) {
#pragma unroll
        for (int d = 0; d < depth; d++) {
            const Chunk chunk = operand.load(row, first_feature + (4 * d + threadIdx.x % 4) * chunk_items);
#pragma unroll
            for (int w = 0; w < 4; w++) word[4 * d + w] = chunk.word(w);
        }
    }
};

struct Scores {
    entry_t* data;
    const int* positions;
    int heads, head;

    __device__ __forceinline__ int position(int entry) const { return entry >= 0 ? __ldg(positions + entry) : -1; }
    __device__ __forceinline__ void store(int position, float score) const {
        if (position >= 0) assign(data[of_head(position, heads, head)], score);
    }
};

__device__ __forceinline__ void dense_path(int4 task, const int* panel_rows, const Tiles& tiles, const Operand& q,
                                           const Operand& k, const Scores& scores) {
    const int g = threadIdx.x % warp_size / 4;
    const int rows[] = {__ldg(panel_rows + task.x * side + g), __ldg(panel_rows + task.x * side + g + 8)};
    const auto column = [&](int tile, int half) { return __ldg(tiles.columns + (long long)tile * side + g + 8 * half); };
    int next[] = {column(task.y, 0), column(task.y, 1)};
    Fragment queries[2], keys[2];
    if (!wide) queries[0].load(q, rows[0], 0), queries[1].load(q, rows[1], 0);
#pragma unroll 1
    for (int tile = task.y; tile < task.z; tile++) {
        const int columns[] = {column_of(next[0]), column_of(next[1])};
        next[0] = column(min(tile + 1, task.z - 1), 0), next[1] = column(min(tile + 1, task.z - 1), 1);
        int cells[8];
        tiles.find_entries(tile, cells);
#pragma unroll
        for (int s = 0; s < 8; s++) cells[s] = scores.position(cells[s]);
        float sums[2][4] = {};
#pragma unroll 1
        for (int done = 0; done < (wide ? q.width : 1); done += span) {
            keys[0].load(k, columns[0], done), keys[1].load(k, columns[1], done);
            if (wide) queries[0].load(q, rows[0], done), queries[1].load(q, rows[1], done);
#pragma unroll
            for (int w = 0; w < 4 * depth; w += 2) {
                const unsigned a[] = {queries[0].word[w], queries[1].word[w], queries[0].word[w + 1], queries[1].word[w + 1]};
                mma(sums[0], a, keys[0].word[w], keys[0].word[w + 1]);
                mma(sums[1], a, keys[1].word[w], keys[1].word[w + 1]);
            }
        }
#pragma unroll
        for (int s = 0; s < 8; s++) scores.store(cells[s], sums[s / 4][s % 4]);
    }
}

// `rest_batch` entries from `first` on. `pairs` has the row and column of each entry from `dense_entries` on.
__device__ __forceinline__ void sparse_path(int first, int entries, int dense_entries, const int2* pairs, const Operand& q,
                                            const Operand& k, const Scores& scores) {
    int2 pair[rest_unroll];
    int position[rest_unroll];
    float dots[rest_unroll] = {};
#pragma unroll
    for (int u = 0; u < rest_unroll; u++) {
        const int entry = first + u * rest_groups + threadIdx.x % warp_size / rest_lanes;
        pair[u] = entry < entries ? __ldg(pairs + (entry - dense_entries)) : int2{-1, -1};
        position[u] = scores.position(entry < entries && threadIdx.x % rest_lanes == 0 ? entry : -1);
    }
#pragma unroll 1
    for (int feature = threadIdx.x % rest_lanes * chunk_items; feature < q.width; feature += rest_lanes * chunk_items) {
        Chunk left[rest_unroll], right[rest_unroll];
#pragma unroll
        for (int u = 0; u < rest_unroll; u++) left[u] = q.load(pair[u].x, feature), right[u] = k.load(pair[u].y, feature);
#pragma unroll
        for (int u = 0; u < rest_unroll; u++)
#pragma unroll
            for (int i = 0; i < chunk_items; i++) dots[u] += left[u][i] * right[u][i];
    }
#pragma unroll
    for (int u = 0; u < rest_unroll; u++) scores.store(position[u], group_sum<rest_lanes>(dots[u]));
}

extern "C" __global__ void __launch_bounds__(block_size)
sddmm_tiles(int width, int heads, int entries, int dense_entries, int task_count, const int4* tasks, const int* panel_rows,
            const int* tile_columns, const uint4* bitmaps, const int* tile_starts, const int* positions,
            const int2* rest_pairs, const value_t* q, const value_t* k, entry_t* out, unsigned q_stride, unsigned k_stride) {
    const unsigned blocks = many_heads ? gridDim.x / heads : gridDim.x;
    const int head = many_heads ? blockIdx.x / blocks : 0;
    const int warp = (blockIdx.x - head * blocks) * warps + threadIdx.x / warp_size;
    const Operand queries{q + head * width, q_stride, width}, keys{k + head * width, k_stride, width};
    const Scores scores{out, positions, heads, head};
    if (warp < task_count)
        dense_path(__ldg(tasks + warp), panel_rows, {tile_columns, bitmaps, tile_starts}, queries, keys, scores);
    else
        sparse_path(dense_entries + (warp - task_count) * rest_batch, entries, dense_entries, rest_pairs, queries, keys, scores);
}
