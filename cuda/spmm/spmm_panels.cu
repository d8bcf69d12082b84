// SpMM for long rows that share their columns, as those of a community do. Rows are dealt into pieces, and a block takes
// a panel of them, for 32 features. It works in two parts.
//
// First the rows of x that the panel uses often pass through shared memory, a stage at a time. Each thread sums one
// piece in its registers, so no entry has to be passed between lanes. Then groups of lanes gather the other entries,
// which are called far, from memory.
//
// block_size     threads in a block, and pieces in a panel
// resident       blocks on a multiprocessor
// piece_length   the entries of a piece, unless its row has very many
// stage_columns  the most rows of x in a stage
// least_uses     a column is staged if its panel has this many entries in it
//
// A batch has four places in the stage for each lane of a warp, some of which may be `nothing`. A warp's batches of one
// stage follow those of the stage before, and `batch_starts` has the first of each. The values lie like the places, and
// those of the far entries from `far_offset` on. An ending is (row, pieces) for a row's first piece, and else zeros.
#include "spmm_sums.cuh"

constexpr int warps = block_size / warp_size, batch_entries = 4;
constexpr unsigned nothing = 0xffff;
static_assert(lanes == 8 && items == 4, "a staged row covers each bank once");

extern __shared__ uint4 stage[];

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
__device__ __forceinline__ void begin_copy(uint4* shared, const uint4* global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global));
}
__device__ __forceinline__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

struct StagedBatch {
    uint2 places;
    Pack weights;

    __device__ __forceinline__ StagedBatch(const uint2* all_places, const value_t* values, int number) {
        const unsigned own = unsigned(number) * warp_size + threadIdx.x % warp_size;
        places = __ldcs(all_places + own);
        if constexpr (weighted) weights.bits = __ldcs((const uint4*)values + own);
    }

    // A lane's sums[p] is of pack p ^ lane_in_group(), so that neighbouring lanes never read the same banks.
    __device__ __forceinline__ void add_to(RowSums (&sums)[lanes]) const {
#pragma unroll
        for (int k = 0; k < batch_entries; k++) {
            const unsigned place = (k < 2 ? places.x : places.y) >> k % 2 * 16 & nothing;
            if (place == nothing) return;
            const unsigned first = (place * lanes + lane_in_group()) * sizeof(Pack);
            const sum_t weight = weighted ? weights.item[k] : 1;
#pragma unroll
            for (int p = 0; p < lanes; p++) {
                RowPart part;
                part.pack[0].bits = *(const uint4*)((const char*)stage + (first ^ p * sizeof(Pack)));
                add_row(sums[p], 0, weight, part);
            }
        }
    }
};

// The sums of all pieces take the stage's place.
struct alignas(16) Share { RowSums sums; };

extern "C" __global__ void __launch_bounds__(block_size, resident)
spmm_panels(int width, int heads, int panels, int far_offset, const int* first_stages, const int* stage_starts,
            const int* staged_columns, const int* batch_starts, const uint2* staged_places, const int* far_starts,
            const int* far_columns, const int2* endings, const int* row_starts, const value_t* values,
            const value_t* x_data, const entry_t*, value_t* y, unsigned x_stride, unsigned y_stride) {
    const Place place(panels, width);
    const DenseRows x = DenseRows::of(x_data, x_stride, width, place.head, place.first_feature);
    const int first_stage = first_stages[place.block], stages = first_stages[place.block + 1] - first_stage;
    const int* own_starts = batch_starts + (first_stage * warps + threadIdx.x / warp_size * stages);

    RowSums sums[lanes];
#pragma unroll
    for (int p = 0; p < lanes; p++) sums[p] = no_rows();
    int batch = own_starts[0];
    StagedBatch next(staged_places, values, batch);
#pragma unroll 1
    for (int number = 0; number < stages; number++) {
        const int begin = stage_starts[first_stage + number], count = stage_starts[first_stage + number + 1] - begin;
        const int end = own_starts[number + 1];
#pragma unroll 4
        for (int row = group_in_block(); row < count && x.has(0); row += groups_per_block)
            begin_copy(stage + row * lanes + lane_in_group(), x.start_of(__ldg(staged_columns + begin + row)));
        finish_copies();
        __syncthreads();
#pragma unroll 1
        while (batch < end) {
            const StagedBatch now = next;
            next = StagedBatch(staged_places, values, ++batch);
            now.add_to(sums);
        }
        __syncthreads();
    }
    Share* shares = (Share*)stage;
#pragma unroll
    for (int p = 0; p < lanes; p++) shares[threadIdx.x * lanes + (p ^ lane_in_group())] = {sums[p]};
    __syncthreads();

    const int first_piece = place.block * block_size;
#pragma unroll 1
    for (int piece = group_in_block(); piece < block_size; piece += groups_per_block) {
        const int* range = far_starts + first_piece + piece;
        const RowSums far = gather_rows(far_columns, range[0], range[1], Weights{values + far_offset}, x);
        MergeRows{}(shares[piece * lanes + lane_in_group()].sums, far);
    }
    __syncthreads();
#pragma unroll 1
    for (int piece = group_in_block(); piece < block_size; piece += groups_per_block) {
        const int2 ending = endings[first_piece + piece];
        RowSums total = no_rows();
        for (int other = piece; other < piece + ending.y; other++) MergeRows{}(total, shares[other * lanes + lane_in_group()].sums);
        if (ending.y) finish_row(DenseRows::of(y, y_stride, width, place.head, place.first_feature), ending.x, total, row_starts);
    }
}
