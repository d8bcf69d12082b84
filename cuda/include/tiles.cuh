// Dense tiles of 16 rows and 16 gathered columns, and the tensor-core product that takes them.
//
// A lane has eight cells of a tile, as `mma.sync` lays them out. With g = lane / 4 and t = lane % 4, its cell s is in
// row g + 8 * (s / 2 % 2) and column 2 * t + s % 2 + 8 * (s / 4). The entries in tiles are numbered first, and the
// remainder follows them row by row. `positions` says where each lies in the caller's per-entry arrays.
#pragma once
#include "numbers.cuh"

constexpr int side = 16, warps = block_size / warp_size;
// Allows 128 registers. Without it the compiler puts loads off to save some, and each then waits for the last.
constexpr int least_blocks = 512 / block_size;
constexpr int chunk_items = 16 / sizeof(value_t);

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
#define MMA(name, shape_and_types)                                                                                  \
    __device__ __forceinline__ void name(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {         \
        asm volatile("mma.sync.aligned." shape_and_types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                               \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                               \
    }
MMA(mma_half, "m16n8k16.row.col.f32.f16.f16")
MMA(mma_bfloat, "m16n8k16.row.col.f32.bf16.bf16")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32")

__device__ __forceinline__ unsigned round_to_tf32(unsigned word) {
#if __CUDA_ARCH__ >= 900  // one instruction in place of four
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
    return word;
}
#endif

template <typename A, typename B> constexpr bool is_same = false;
template <typename A> constexpr bool is_same<A, A> = true;
constexpr bool is_float = is_same<value_t, float>;

// c += a b, for 16 x 8 sums. A word holds two halves, or one float.
__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (is_float) mma_tf32(c, a, b0, b1);
    else if constexpr (is_same<value_t, Half>) mma_half(c, a, b0, b1);
    else mma_bfloat(c, a, b0, b1);
}

// 16 bytes of a dense row.
struct Chunk {
    Pack packs[chunk_items / vector];

    __device__ __forceinline__ float operator[](int i) const { return item_of(packs[i / vector], i % vector, packs[0].item); }

    // As tensor cores take it.
    __device__ __forceinline__ unsigned word(int w) const {
        constexpr int pack_words = sizeof(Pack) / 4;
        unsigned bits;
        if constexpr (pack_words) bits = ((const unsigned*)&packs[w * 4 / sizeof(Pack)].bits)[w - w * 4 / sizeof(Pack) * pack_words];
        else bits = *(const unsigned short*)&packs[2 * w] | unsigned(*(const unsigned short*)&packs[2 * w + 1]) << 16;
        return is_float ? round_to_tf32(bits) : bits;
    }
};

// One head of a dense operand. `ragged` says that some chunk reaches past its row.
struct Operand {
    const value_t* first_row;
    unsigned stride;  // bytes
    int width;

    __device__ __forceinline__ Pack::bits_t* at(int row, int feature) const {
        return (Pack::bits_t*)((char*)(first_row + feature) + (unsigned long long)unsigned(row) * stride);
    }

    __device__ __forceinline__ bool has(int feature) const { return !ragged || feature < width; }

    // Zeros for a negative row, and past the end.
    __device__ __forceinline__ Chunk load(int row, int feature) const {
        Chunk chunk{};
#pragma unroll
        for (int p = 0; p < chunk_items / vector; p++)
            if (row >= 0 && has(feature + p * vector)) chunk.packs[p].bits = __ldg(at(row, feature) + p);
        return chunk;
    }
};

__device__ __forceinline__ long long of_head(int position, int heads, int head) {
    return many_heads ? (long long)position * heads + head : position;
}
