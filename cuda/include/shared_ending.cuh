// Lets the blocks that have written partial sums share the work of adding them up, a slice each, within one launch.
//
// A block waits for the others only briefly, since they may not have started. If it gives up, it leaves its slice
// to the one that arrives last. A ticket counts arrivals and departures above a bit for each slice that was left.
// It starts at zero, and is zero again once all have gone.
#pragma once

using Ticket = unsigned long long;
constexpr int most_slices = 32, patience = 64;
constexpr Ticket arrival = 1ull << 32, departure = 1ull << 48;

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
__device__ __forceinline__ Ticket ordered_add(Ticket* ticket, Ticket amount) {
    Ticket old;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(ticket), "l"(amount) : "memory");
    return old;
}

__device__ __forceinline__ Ticket ordered_load(const Ticket* ticket) {
    Ticket seen;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(ticket) : "memory");
    return seen;
}
#endif

// The whole block calls this after its writes. Returns a bit for each slice that it must add up.
__device__ __forceinline__ unsigned claim_slices(int block, int blocks, Ticket* ticket) {
    const auto all_are_in = [&](Ticket seen) { return int(seen % departure / arrival) == blocks; };
    __shared__ unsigned claimed;
    __syncthreads();
    if (threadIdx.x == 0) {
        unsigned slices = block < most_slices ? 1u << block : 0;
        Ticket seen = ordered_add(ticket, arrival) + arrival;
        if (all_are_in(seen)) {
            slices |= unsigned(seen);
        } else if (slices) {
#pragma unroll 1
            for (int polls = 0; polls < patience && !all_are_in(seen); polls++) seen = ordered_load(ticket);
            if (!all_are_in(seen) && !all_are_in(ordered_add(ticket, slices))) slices = 0;
        }
        claimed = slices;
    }
    __syncthreads();
    return claimed;
}

// The whole block calls this, once it has claimed.
__device__ __forceinline__ void depart(int blocks, Ticket* ticket) {
    if (threadIdx.x == blockDim.x - 1 && int(atomicAdd(ticket, departure) / departure) == blocks - 1) *ticket = 0;
}
