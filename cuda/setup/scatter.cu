// y[target] += weight * x[source] for each edge, a warp to a few edges. It needs no sorting, and sums in no fixed order.
// `weights` may be null. With `counts`, each term is divided by counts[counted[edge]].
#include "warp.cuh"

// atomicAdd flushes subnormal floats to zero. That loses nothing beside a term of this size, or a larger one.
constexpr float least_plain_term = 0x1p-100f;

__device__ __forceinline__ void add_to(float* sum, float term) {
    if (!(term < least_plain_term && term > -least_plain_term)) {
        atomicAdd(sum, term);
    } else if (term != 0) {
        for (unsigned seen = 0, expected = 1; seen != expected;) {
            expected = seen;
            seen = atomicCAS((unsigned*)sum, expected, __float_as_uint(__uint_as_float(expected) + term));
        }
    }
}

extern "C" __global__ void scatter(int edges, int width, const long long* targets, const long long* sources,
                                   const float* weights, const long long* counted, const float* counts, const float* x,
                                   float* y) {
    constexpr int batch = 4;  // edges, of which each lane fetches one. More would not fit in 32 registers
    const int lane = threadIdx.x % warp_size, warps = gridDim.x * blockDim.x / warp_size;
    for (int first = (blockIdx.x * blockDim.x + threadIdx.x) / warp_size * batch; first < edges; first += warps * batch) {
        const int own = min(first + lane % batch, edges - 1), target = targets[own], source = sources[own];
        const float weight = weights ? weights[own] : 1, share = counts ? 1 / counts[counted[own]] : 1;
        for (int done = 0; done < width; done += warp_size) {
            const int feature = min(done + lane, width - 1);
            float terms[batch];
#pragma unroll
            for (int k = 0; k < batch; k++) terms[k] = __ldg(x + (long long)__shfl_sync(whole_warp, source, k) * width + feature);
#pragma unroll
            for (int k = 0; k < batch; k++) {
                float* sum = y + (long long)__shfl_sync(whole_warp, target, k) * width + feature;
                const float term = terms[k] * __shfl_sync(whole_warp, weight, k) * __shfl_sync(whole_warp, share, k);
                if (first + k < edges && done + lane < width) add_to(sum, term);
            }
        }
    }
}
