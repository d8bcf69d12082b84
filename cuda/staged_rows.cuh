// Rows of a dense operand that a block copies into shared memory once and then gathers from there.
#include "dense_rows.cuh"

extern __shared__ uint4 stage[];

struct StagedRows {
    Pack::bits_t* base;

    // Slot s gets row list[s] of `source`. The whole block calls this.
    __device__ __forceinline__ StagedRows(const DenseRows& source, const int* list, int count)
        : base((Pack::bits_t*)stage + lane_in_group()) {
        constexpr int in_flight = 4;
#pragma unroll 1
        for (int first = group_in_block(); first < count; first += in_flight * groups_per_block) {
            RowPart parts[in_flight];
#pragma unroll
            for (int k = 0; k < in_flight; k++) {
                const int slot = first + k * groups_per_block;
                parts[k] = source.load(slot < count ? __ldg(list + slot) : -1);
            }
#pragma unroll
            for (int k = 0; k < in_flight * vectors; k++) {
                const int slot = first + k / vectors * groups_per_block, v = k % vectors;
                if (slot < count) base[(slot * vectors + v) * lanes] = parts[k / vectors].pack[v].bits;
            }
        }
        __syncthreads();
    }

    __device__ __forceinline__ void refill(RowPart& part, int slot) const {
#pragma unroll
        for (int v = 0; v < vectors; v++)
            if (slot >= 0) part.pack[v].bits = base[(slot * vectors + v) * lanes];
    }
};
