// How a group of `lanes` lanes holds one row of a dense operand: each lane has `vectors` packs,
// `lanes` packs apart. That covers `tile` features. Wider rows are cut into slabs of one tile each,
// and the grid finishes a slab before it starts the next, which keeps the slab in L2.
//
// `ragged` says that the last slab is not full.
#pragma once
#include "numbers.cuh"

constexpr int groups_per_block = block_size / lanes;
constexpr int items = vectors * vector;
static_assert(tile == lanes * items, "the spec's tile must be what a group holds");

__device__ __forceinline__ int lane_in_group() { return threadIdx.x % lanes; }
__device__ __forceinline__ int group_in_block() { return threadIdx.x / lanes; }

// Keeps the compiler from working an address out again at every use.
__device__ __forceinline__ char* opaque(char* address) {
#ifdef __CUDA_ARCH__
    asm("" : "+l"(address));
#endif
    return address;
}

struct RowPart {
    Pack pack[vectors];

    __device__ __forceinline__ sum_t operator[](int i) const {
        return item_of(pack[i / vector], i % vector, pack[0].item);
    }
};

// A block's place in a grid of heads x slabs x `blocks` blocks.
struct Place {
    unsigned block, slab, head;  // `slab` counts through all heads
    int first_feature;

    __device__ __forceinline__ Place(unsigned blocks, int width) {
        const unsigned slabs = (width + tile - 1) / tile;
        slab = blockIdx.x < blocks ? 0 : blockIdx.x / blocks;
        block = blockIdx.x - slab * blocks;
        head = many_heads ? slab / slabs : 0;
        first_feature = (slab - head * slabs) * tile;
    }
};

// This lane's share of one slab of a dense operand.
struct DenseRows {
    char* base;
    unsigned stride;  // bytes from row to row
    int features_left;

    __device__ __forceinline__ static DenseRows of(const value_t* data, unsigned stride, int width, unsigned head,
                                                   int first_feature) {
        const int feature = first_feature + lane_in_group() * vector;
        return {opaque((char*)(data + (head * width + feature))), stride, width - feature};
    }

    __device__ __forceinline__ DenseRows shifted(int features) const {
        return {base + features * sizeof(value_t), stride, features_left - features};
    }

    __device__ __forceinline__ bool has(int v) const { return !ragged || v * lanes * vector < features_left; }

    __device__ __forceinline__ Pack::bits_t* start_of(int row) const {
        return (Pack::bits_t*)(base + (unsigned long long)unsigned(row) * stride);
    }

    // Leaves `part` as it is for a negative row, and for features past the end. A loop that keeps its
    // parts, zeroed once, thus spends nothing on those cases.
    template <bool streaming = false>
    __device__ __forceinline__ void refill(RowPart& part, int row) const {
        const Pack::bits_t* start = start_of(row);
#pragma unroll
        for (int v = 0; v < vectors; v++)
            if (row >= 0 && has(v)) part.pack[v].bits = streaming ? __ldcs(start + v * lanes) : __ldg(start + v * lanes);
    }

    template <bool streaming = false>
    __device__ __forceinline__ RowPart load(int row) const {
        RowPart part{};
        refill<streaming>(part, row);
        return part;
    }

    // Streams the result out, so that it does not push the gathered operand from L2.
    __device__ __forceinline__ void store(int row, const sum_t* sums, sum_t factor) const {
#pragma unroll
        for (int v = 0; v < vectors; v++) {
            Pack pack;
#pragma unroll
            for (int i = 0; i < vector; i++) assign(pack.item[i], sums[v * vector + i] * factor);
            if (has(v)) __stcs(start_of(row) + v * lanes, pack.bits);
        }
    }
};
