// SpMM on BSMR's tiles. A block takes a piece of a panel, for a slab of features. Its warps share the piece's dense tiles
// on the tensor cores and its remainder on the CUDA cores, and add both into the same registers. See tiles.cuh.
//
// Word s of a tile's bitmap has a bit for each lane whose cell s holds an entry, and entries are numbered in that order.
// A tile's columns lie in the order in which lanes need them: 2t, 2t + 1, 2t + 8, 2t + 9.
// A task is (panel, first tile, end tile, piece) and (the panel's pieces, its first slot of partial sums, unused, unused).
//
// block_size  threads in a block
// spans       a slab is this many times 128 bytes of a row
// unroll      tiles that a warp has in flight
// warp_steps  a panel is cut until a warp has about this many tiles and steps through the remainder
// reorder, similarity, density   how the format is built
#include "affine/last_block.cuh"
#include "tiles.cuh"

constexpr int span = 8 * chunk_items, slab = spans * span, row_chunks = slab / chunk_items, partials_ahead = 4;
// Between a pipeline's stages, weights are floats of at most 1. Each becomes a sum of halves, scaled clear of subnormals.
constexpr int weight_parts = !inner ? 1 : is_same<value_t, Half> ? 2 : 3;
constexpr float weight_scale = inner ? 16384 : 1;

using weight_t = Select<given != 0, entry_t, value_t>::type;

struct Weights {
    const weight_t* data;
    const int* positions;  // null if entries are already in the caller's order
    int heads, head;

    template <bool has_positions = true>
    __device__ __forceinline__ float of(bool exists, int entry) const {
        if (!weighted && !given) return exists;
        // Only loads depend on `exists`, so that those of several cells overlap.
        const int position = given && has_positions && exists ? __ldg(positions + entry) : entry;
        weight_t weight{};
        if (exists) weight = data[given ? of_head(position, heads, head) : entry];
        return weight_scale * widen(weight);
    }
};

struct Tiles {
    const int4* columns;
    const uint4* bitmaps;
    const int* starts;
    int end;

    __device__ __forceinline__ int4 own_columns(int tile) const {
        return tile < end ? __ldg(columns + 4ll * tile + threadIdx.x % 4) : int4{-1, -1, -1, -1};
    }

    // The weight in each of this lane's cells.
    __device__ __forceinline__ void read_cells(int tile, const Weights& weights, float (&cells)[8]) const {
        const uint4 low = __ldg(bitmaps + 2ll * tile), high = __ldg(bitmaps + 2ll * tile + 1);
        const unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        const unsigned own = 1u << threadIdx.x % warp_size;
        int before = weighted || given ? __ldg(starts + tile) : 0;
#pragma unroll
        for (int s = 0; s < 8; s++) {
            cells[s] = weights.of(words[s] & own, before + __popc(words[s] & (own - 1)));
            before += __popc(words[s]);
        }
    }
};

// A lane has rows g and g + 8, and in each span chunks 2t and 2t + 1: sums[span][item][2 * lower row + odd chunk].
struct PanelSums {
    float sums[spans][chunk_items][4] = {};

    // Every `warps`th tile from `tile` on.
    __device__ __forceinline__ void add_tiles(int tile, const Tiles& tiles, const Weights& weights, const Operand& x,
                                              int first_feature) {
        const int feature = first_feature + threadIdx.x % warp_size / 4 * chunk_items;
        int4 ahead[unroll];
#pragma unroll
        for (int u = 0; u < unroll; u++) ahead[u] = tiles.own_columns(tile + u * warps);
#pragma unroll 1
        for (; tile < tiles.end; tile += unroll * warps) {
            Chunk chunks[unroll][spans][4];
            float cells[unroll][8];
#pragma unroll
            for (int u = 0; u < unroll; u++) {
                const int columns[] = {ahead[u].x, ahead[u].y, ahead[u].z, ahead[u].w};
#pragma unroll
                for (int n = 0; n < 4 * spans; n++) chunks[u][n / 4][n % 4] = x.load(columns[n % 4], feature + n / 4 * span);
                ahead[u] = tiles.own_columns(tile + (unroll + u) * warps);
            }
            // Past the end the chunks are zeros, so any tile's cells will do.
#pragma unroll
            for (int u = 0; u < unroll; u++) tiles.read_cells(min(tile + u * warps, tiles.end - 1), weights, cells[u]);
#pragma unroll
            for (int n = 0; n < unroll * weight_parts; n++) multiply(cells[n / weight_parts], chunks[n / weight_parts], value_t{});
        }
    }

    // TF32 sums over eight columns at a time, of which a lane has its even one in place t and its odd one in t + 4.
    __device__ __forceinline__ void multiply(float (&cells)[8], const Chunk (&chunks)[spans][4], float) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            unsigned a[4];
#pragma unroll
            for (int w = 0; w < 4; w++) a[w] = round_to_tf32(__float_as_uint(cells[4 * half + w % 2 * 2 + w / 2]));
#pragma unroll
            for (int n = 0; n < 4 * spans; n++)
                mma(sums[n / 4][n % 4], a, chunks[n / 4][2 * half].word(n % 4), chunks[n / 4][2 * half + 1].word(n % 4));
        }
    }

    // Leaves in `cells` what rounding them took away.
    template <typename Narrow>
    __device__ __forceinline__ void multiply(float (&cells)[8], const Chunk (&chunks)[spans][4], Narrow rounded) {
        unsigned a[4] = {};
#pragma unroll
        for (int s = 0; s < 8; s++) {
            assign(rounded, cells[s]);
            cells[s] -= widen(rounded);
            a[s / 2] |= unsigned(rounded.bits) << s % 2 * 16;
        }
#pragma unroll
        for (int n = 0; n < chunk_items * spans; n++) {
            const Chunk(&rows)[4] = chunks[n / chunk_items];
            const int w = n % chunk_items / 2, item = n % 2 ? 0x7632 : 0x5410;
            mma(sums[n / chunk_items][n % chunk_items], a, __byte_perm(rows[0].word(w), rows[1].word(w), item),
                __byte_perm(rows[2].word(w), rows[3].word(w), item));
        }
    }

    // One entry of each of this lane's two rows, or -1. `columns` is indexed by entry.
    __device__ __forceinline__ void add_entries(const int (&entries)[2], const int* columns, const Weights& weights,
                                                const Operand& x, int first_feature) {
        const int feature = first_feature + threadIdx.x % 4 * 2 * chunk_items;
        Chunk chunks[spans][4];
        float weight[2];
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const int column = entries[r] >= 0 ? __ldg(columns + entries[r]) : -1;
            weight[r] = weights.of(entries[r] >= 0, entries[r]);
#pragma unroll
            for (int n = 0; n < 2 * spans; n++)
                chunks[n / 2][2 * r + n % 2] = x.load(column, feature + n / 2 * span + n % 2 * chunk_items);
        }
#pragma unroll
        for (int n = 0; n < 4 * spans; n++)
#pragma unroll
            for (int i = 0; i < chunk_items; i++) sums[n / 4][i][n % 4] += weight[n % 4 / 2] * chunks[n / 4][n % 4][i];
    }
};

struct alignas(16) ChunkSums {
    float item[chunk_items];

    // Past the L1 cache.
    __device__ __forceinline__ void read_fresh(const ChunkSums* from) {
#pragma unroll
        for (int i = 0; i < chunk_items / 4; i++) ((uint4*)item)[i] = __ldcg((const uint4*)from + i);
    }

    __device__ __forceinline__ void operator+=(const ChunkSums& other) {
#pragma unroll
        for (int i = 0; i < chunk_items; i++) item[i] += other.item[i];
    }
};

// A tile's empty cell times an infinity gives NaN. So a result that is not finite is worked out again, from CSR.
__device__ __forceinline__ void finish(ChunkSums sums, int row, int feature, const int* row_starts, const int* columns,
                                       const Weights& weights, const Operand& x, const Operand& y) {
    float nothing = 0;
#pragma unroll
    for (int i = 0; i < chunk_items; i++) nothing += sums.item[i] * 0;
    if (nothing != 0) {
        sums = {};
#pragma unroll 1
        for (int entry = row_starts[row]; entry < row_starts[row + 1]; entry++) {
            const Chunk chunk = x.load(columns[entry], feature);
#pragma unroll
            for (int i = 0; i < chunk_items; i++) sums.item[i] += weights.of<permuted != 0>(true, entry) * chunk[i];
        }
    }
    const float divisor = weight_scale * (mean ? max(1, __ldg(row_starts + row + 1) - __ldg(row_starts + row)) : 1);
#pragma unroll
    for (int p = 0; p < chunk_items / vector; p++) {
        Pack pack;
#pragma unroll
        for (int i = 0; i < vector; i++) assign(pack.item[i], sums.item[p * vector + i] / divisor);
        if (y.has(feature + p * vector)) __stcs(y.at(row, feature) + p, pack.bits);
    }
}

extern "C" __global__ void __launch_bounds__(block_size, least_blocks)
spmm_tiles(int width, int heads, int dense_entries, int task_count, int split_tasks, const int4* tasks,
           const int* panel_rows, const int4* tile_columns, const uint4* bitmaps, const int* tile_starts,
           const int* positions, const value_t* tile_values, const int* rest_starts, const int* rest_columns,
           const int* row_starts, const int* columns, const value_t* values, const int* order, unsigned* tickets,
           ChunkSums* partials, const value_t* x_data, const entry_t* passed, value_t* y_data, unsigned x_stride,
           unsigned y_stride) {
    const int slabs = (width + slab - 1) / slab, any_slab = blockIdx.x / task_count, number = blockIdx.x % task_count;
    const int head = many_heads ? any_slab / slabs : 0, first_feature = (any_slab - head * slabs) * slab;
    const int4 task = __ldg(tasks + 2ll * number), split = __ldg(tasks + 2ll * number + 1);
    const int warp = threadIdx.x / warp_size, g = threadIdx.x % warp_size / 4, piece = task.w, pieces = split.x;
    const Operand x{x_data + head * width, x_stride, width}, y{y_data + head * width, y_stride, width};
    const auto weights_in = [&](const void* stored, const int* places) {
        return Weights{(const weight_t*)(given ? passed : stored), places, heads, head};
    };
    const Weights weights = weights_in(tile_values, positions);

    int next[2], end[2];
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const int* start = rest_starts + task.x * side + g + 8 * r;
        // The last warp starts the remainder, since the first ones may have a tile more.
        next[r] = __ldg(start) + piece * warps + warps - 1 - warp, end[r] = __ldg(start + 1);
    }
    const auto row_at = [&](int place) { return __ldg(panel_rows + task.x * side + min(place / row_chunks, side - 1)); };
    const int first_row = row_at(threadIdx.x);
    PanelSums own;
    own.add_tiles(task.y + warp, {tile_columns, bitmaps, tile_starts, task.z}, weights, x, first_feature);
#pragma unroll 1
    for (long long done = 0; done < max(end[0] - next[0], end[1] - next[1]); done += pieces * warps) {
        const int entries[] = {done < end[0] - next[0] ? next[0] + int(done) : -1, done < end[1] - next[1] ? next[1] + int(done) : -1};
        own.add_entries(entries, rest_columns - dense_entries, weights, x, first_feature);
    }

    extern __shared__ ChunkSums staged[];
    const auto shares = (ChunkSums(*)[side][row_chunks + 1])staged;
#pragma unroll
    for (int n = 0; n < 4 * spans; n++) {
        ChunkSums chunk;
#pragma unroll
        for (int i = 0; i < chunk_items; i++) chunk.item[i] = own.sums[n / 4][i][n % 4];
        shares[warp][g + n % 4 / 2 * 8][n / 4 * 8 + threadIdx.x % 4 * 2 + n % 2] = chunk;
    }
    __syncthreads();
    const auto of_block = [&](int place) {
        ChunkSums sums = shares[0][place / row_chunks][place % row_chunks];
#pragma unroll
        for (int other = 1; other < warps; other++) sums += shares[other][place / row_chunks][place % row_chunks];
        return sums;
    };

    const long long first_slot = (long long)any_slab * split_tasks + split.y;
    const auto slot = [&](int of_piece, int place) { return partials + ((first_slot + of_piece) * side * row_chunks + place); };
    if (pieces > 1) {
        for (int place = threadIdx.x; place < side * row_chunks; place += block_size) *slot(piece, place) = of_block(place);
        if (!is_last_of(pieces, tickets + first_slot)) return;
    }
#pragma unroll 1
    for (int place = threadIdx.x; place < side * row_chunks; place += block_size) {
        const int row = place < block_size ? first_row : row_at(place);
        if (row < 0) break;
        ChunkSums sums = pieces > 1 ? ChunkSums{} : of_block(place);
#pragma unroll 1
        for (int other = 0; pieces > 1 && other < pieces; other += partials_ahead) {
            ChunkSums found[partials_ahead] = {};
#pragma unroll
            for (int n = 0; n < partials_ahead; n++)
                if (other + n < pieces) found[n].read_fresh(slot(other + n, place));
#pragma unroll
            for (int n = 0; n < partials_ahead; n++) sums += found[n];
        }
        const int feature = first_feature + place % row_chunks * chunk_items;
        finish(sums, row, feature, row_starts, columns, weights_in(values, order), x, y);
    }
}
