// Dense rows in shared memory as `planes` 16-bit numbers for each value, and their products on the tensor cores.
//
// A half type is its own one plane. A float is exactly the sum of three bfloats, and the six products of planes
// that are kept carry all of its precision. Where TF32 is allowed, two planes and three products do.
#pragma once
#include "tiles.cuh"

constexpr int lanes = 8;  // that load a row together
constexpr bool is_half = is_same<value_t, Half>;
// Floats are staged times this, which lifts the last bit of the least one above bfloat16's subnormals.
constexpr float lift = is_float ? 0x1p24f : 1;

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
// Four 8 x 8 matrices. Lanes 8m .. 8m + 7 name the rows of matrix m.
template <bool transposed>
__device__ __forceinline__ void load_matrices(unsigned (&w)[4], const char* row) {
    const unsigned address = __cvta_generic_to_shared(row);
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address) : "memory");
}

template <bool to_half>
__device__ __forceinline__ unsigned rounded_pair(float low, float high) {
    unsigned pair;
    if constexpr (to_half) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif

// The next plane of two numbers, which are left with the rest.
__device__ __forceinline__ unsigned peel(float& low, float& high) {
    const unsigned pair = rounded_pair<is_half>(low, high);
    low -= is_half ? half_to_float(pair, false) : __uint_as_float(pair << 16);
    high -= is_half ? half_to_float(pair, true) : __uint_as_float(pair & 0xffff0000u);
    return pair;
}

// A lane's share of 16 x 16 values.
template <int count>
struct Square { unsigned word[count][4]; };

// Tensor cores round towards zero. So a float's small products are summed apart from the leading one, or before it.
enum class Terms { small, leading };

// Adds to 16 x 16 sums. A lane has rows g and g + 8, and in each eight columns 2t and 2t + 1:
// sums[eight][2 * lower row + odd column].
template <Terms terms, int count>
__device__ __forceinline__ void add_product(float (*sums)[4], const Square<count>& a, const Square<planes>& b) {
#pragma unroll
    for (int n = 2 * count * planes - 1; n >= 0; n--) {
        const int eight = n % 2, i = n / 2 % count, j = n / 2 / count;
        if (i + j >= (count > planes ? count : planes) || (i + j == 0) != (terms == Terms::leading)) continue;
        if constexpr (is_half) mma_half(sums[eight], a.word[i], b.word[j][2 * eight], b.word[j][2 * eight + 1]);
        else mma_bfloat(sums[eight], a.word[i], b.word[j][2 * eight], b.word[j][2 * eight + 1]);
    }
}

// What a square of staged rows is to a product: its left side, or its right side summed along or across the rows.
enum class Side { left, along_rows, across_rows };

// `rows` rows of `features` values. The block fetches them into registers while it works on those stashed before.
template <int rows, int features>
struct StagedPlanes {
    static constexpr int pitch = 2 * features + 16, plane_bytes = rows * pitch, bytes = planes * plane_bytes;
    static constexpr int pass_rows = block_size / lanes, passes = (rows + pass_rows - 1) / pass_rows;
    static constexpr int round_features = lanes * chunk_items, rounds = (features + round_features - 1) / round_features;
    char* memory;
    Chunk chunks[passes][rounds];

    // Neighbouring groups of lanes take rows four apart, which lie in different banks.
    __device__ __forceinline__ static int own_row(int pass) {
        const int group = threadIdx.x / lanes;
        return pass * pass_rows + group / 8 * 8 + group % 2 * 4 + group % 8 / 2;
    }

    __device__ __forceinline__ static int own_feature(int round) {
        return round * round_features + threadIdx.x % lanes * chunk_items;
    }

    __device__ __forceinline__ static bool has(int pass, int round) {
        return ((pass + 1) * pass_rows <= rows || own_row(pass) < rows) &&
               ((round + 1) * round_features <= features || own_feature(round) < features);
    }

    // Row own_row(p) is to be row sources[p] of the operand, or zeros if that is negative. These are plain loads: the
    // compiler moves read-only ones above the barrier and the last stash, and then needs twice the registers.
    __device__ __forceinline__ void fetch(const Operand& operand, const int (&sources)[passes], int first_feature = 0) {
#pragma unroll
        for (int n = 0; n < passes * rounds; n++) {
            const int pass = n / rounds, feature = first_feature + own_feature(n % rounds);
            Chunk& chunk = chunks[pass][n % rounds] = {};
#pragma unroll
            for (int p = 0; p < chunk_items / vector; p++)
                if (has(pass, n % rounds) && sources[pass] >= 0 && operand.has(feature + p * vector))
                    chunk.packs[p].bits = operand.at(sources[pass], feature)[p];
        }
    }

    __device__ __forceinline__ void stash() const {
#pragma unroll
        for (int n = 0; n < passes * rounds; n++) {
            if (!has(n / rounds, n % rounds)) continue;
            const Chunk& chunk = chunks[n / rounds][n % rounds];
            char* place = memory + own_row(n / rounds) * pitch + 2 * own_feature(n % rounds);
            if constexpr (is_float) {
                float rest[] = {lift * chunk[0], lift * chunk[1], lift * chunk[2], lift * chunk[3]};
#pragma unroll
                for (int plane = 0; plane < planes; plane++)
                    *(uint2*)(place + plane * plane_bytes) = {peel(rest[0], rest[1]), peel(rest[2], rest[3])};
            } else {
                *(uint4*)place = {chunk.word(0), chunk.word(1), chunk.word(2), chunk.word(3)};
            }
        }
    }

    template <Side role>
    __device__ __forceinline__ Square<planes> square(int first_row, int first_feature) const {
        const int lane = threadIdx.x % warp_size, odd = lane / 8 % 2, upper = lane / 16;
        const int row = first_row + lane % 8 + 8 * (role == Side::along_rows ? upper : odd);
        const int feature = first_feature + 8 * (role == Side::along_rows ? odd : upper);
        Square<planes> square;
#pragma unroll
        for (int plane = 0; plane < planes; plane++)
            load_matrices<role == Side::across_rows>(square.word[plane], memory + plane * plane_bytes + row * pitch + 2 * feature);
        return square;
    }
};

// An empty cell times an infinity gives NaN, and so does splitting one into planes. Lifted sums overflow early. The
// kernels therefore work out again, on the CUDA cores, whatever comes out as not finite.
template <int count>
__device__ __forceinline__ bool are_finite(const float* numbers) {
    float nothing = 0;
#pragma unroll
    for (int i = 0; i < count; i++) nothing += numbers[i] * 0;
    return nothing == 0;
}
