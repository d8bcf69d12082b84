// Lets the block that finishes last add up what several have written, in a fixed order and within one launch.
#pragma once

// The whole block calls this after its writes. A ticket starts at zero, and is zero again once all have drawn it.
__device__ __forceinline__ bool is_last_of(unsigned blocks, unsigned* ticket) {
    __shared__ bool is_last;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicInc(ticket, blocks - 1) == blocks - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}
