// y[target] += weight * x[source] for each edge, a warp to an edge. It needs no sorting, and sums in no fixed order.
// `weights` may be null. With `counts`, each term is divided by its target's count.
#include "warp.cuh"

// atomicAdd flushes subnormal floats to zero. That loses nothing beside a term of this size, or a larger one.
constexpr float least_plain_term = 0x1p-100f;
constexpr int in_flight = 4;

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
                                   const float* weights, const float* counts, const float* x,
                                   float* y) {
    const int warps = gridDim.x * blockDim.x / warp_size;
    for (int edge = (blockIdx.x * blockDim.x + threadIdx.x) / warp_size; edge < edges; edge += warps) {
        const float weight = weights ? weights[edge] : 1, share = counts ? 1 / counts[targets[edge]] : 1;
        const float* from = x + sources[edge] * width;
        float* to = y + targets[edge] * width;
        for (int first = threadIdx.x % warp_size; first < width; first += in_flight * warp_size) {
            float loaded[in_flight];
#pragma unroll
            for (int k = 0; k < in_flight; k++) loaded[k] = first + k * warp_size < width ? __ldg(from + first + k * warp_size) : 0;
#pragma unroll
            for (int k = 0; k < in_flight; k++)
                if (first + k * warp_size < width) add_to(to + first + k * warp_size, weight * loaded[k] * share);
        }
    }
}
