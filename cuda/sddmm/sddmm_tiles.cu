// BSMR's dual-path SDDMM in one launch: some blocks take dense tiles to the tensor cores, and the others take the
// remainder to the CUDA cores. See tiles.cuh.
//
// A task is a piece of a panel. It has its own copy of the panel's rows and room for `piece_tiles` tiles, both padded
// with -1, so that a block's loads wait for no other. Scores pass through shared memory, where `cells` finds each
// entry's, because L2 is slow to take scattered halves.
//
// block_size   threads in a block
// depth        chunks of a row that a lane holds at once. `wide` says that a row has more
// warp_tiles   tiles that a warp takes
// reorder, similarity, density   how the format is built
#include "tiles.cuh"

constexpr int pitch = piece_tiles * side + 8, entries_ahead = 4 * warp_tiles;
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
    __device__ __forceinline__ entry_t& at(int position) const { return data[of_head(position, heads, head)]; }
};

struct alignas(2 * sizeof(entry_t)) ScorePair { entry_t item[2]; };

// `rows` and `columns` are the task's, and its entries are those from starts[0] to starts[1].
__device__ __forceinline__ void dense_path(const int* rows, const int* columns, const int* starts, const unsigned short* cells,
                                           const Operand& q, const Operand& k, const Scores& scores) {
    const int g = threadIdx.x % warp_size / 4, first_place = threadIdx.x / warp_size * warp_tiles * side;
    int own_rows[2], own_columns[2 * warp_tiles];
#pragma unroll
    for (int n = 0; n < 2 * warp_tiles; n++) own_columns[n] = __ldg(columns + first_place + 8 * n + g);
    own_rows[0] = __ldg(rows + g), own_rows[1] = __ldg(rows + g + 8);
    const int end = __ldg(starts + 1);
    int entry = __ldg(starts) + threadIdx.x, position[entries_ahead], cell[entries_ahead];
    const auto fetch_entries = [&] {
#pragma unroll
        for (int n = 0; n < entries_ahead; n++, entry += block_size) {
            position[n] = scores.position(entry < end ? entry : -1);
            cell[n] = entry < end ? __ldg(cells + entry) : 0;
        }
    };

    __shared__ ScorePair staged[side * pitch / 2];
    if (own_columns[0] >= 0) {
        float sums[2 * warp_tiles][4] = {};
#pragma unroll 1
        for (int done = 0; done < (wide ? q.width : 1); done += span) {
            Fragment queries[2], keys[2 * warp_tiles];
            queries[0].load(q, own_rows[0], done), queries[1].load(q, own_rows[1], done);
#pragma unroll
            for (int n = 0; n < 2 * warp_tiles; n++) keys[n].load(k, own_columns[n], done);
            if (!wide) fetch_entries();
#pragma unroll
            for (int n = 0; n < 2 * warp_tiles; n++)
#pragma unroll
                for (int w = 0; w < 4 * depth; w += 2) {
                    const unsigned a[] = {queries[0].word[w], queries[1].word[w], queries[0].word[w + 1], queries[1].word[w + 1]};
                    mma(sums[n], a, keys[n].word[w], keys[n].word[w + 1]);
                }
        }
#pragma unroll
        for (int n = 0; n < 4 * warp_tiles; n++) {
            ScorePair pair;
            assign(pair.item[0], sums[n / 2][n % 2 * 2]), assign(pair.item[1], sums[n / 2][n % 2 * 2 + 1]);
            staged[((g + n % 2 * 8) * pitch + first_place + n / 2 * 8) / 2 + threadIdx.x % 4] = pair;
        }
    }
    if (wide || own_columns[0] < 0) fetch_entries();
    __syncthreads();
#pragma unroll 1
    for (;; fetch_entries()) {
#pragma unroll
        for (int n = 0; n < entries_ahead; n++)
            if (position[n] >= 0) scores.at(position[n]) = staged[cell[n] / 2].item[cell[n] % 2];
        if (entry >= end) break;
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
    for (int u = 0; u < rest_unroll; u++) {
        const float dot = group_sum<rest_lanes>(dots[u]);
        if (position[u] >= 0) assign(scores.at(position[u]), dot);
    }
}

extern "C" __global__ void __launch_bounds__(block_size, least_blocks)
sddmm_tiles(int width, int heads, int entries, int dense_entries, int task_count, const int* task_rows,
            const int* task_columns, const int* task_starts, const unsigned short* cells, const int* positions,
            const int2* rest_pairs, const value_t* q, const value_t* k, entry_t* out, unsigned q_stride, unsigned k_stride) {
    const unsigned blocks = many_heads ? gridDim.x / heads : gridDim.x;
    const int head = many_heads ? blockIdx.x / blocks : 0, block = blockIdx.x - head * blocks;
    const Operand queries{q + head * width, q_stride, width}, keys{k + head * width, k_stride, width};
    const Scores scores{out, positions, heads, head};
    if (block < task_count) {
        dense_path(task_rows + (long long)block * side, task_columns + (long long)block * piece_tiles * side,
                   task_starts + block, cells, queries, keys, scores);
    } else {
        const int first = dense_entries + ((block - task_count) * warps + threadIdx.x / warp_size) * rest_batch;
        sparse_path(first, entries, dense_entries, rest_pairs, queries, keys, scores);
    }
}
