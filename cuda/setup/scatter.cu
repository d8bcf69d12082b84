// y[target] += weight * x[source] for each edge, a warp to an edge. It needs no sorting, and sums in no fixed order.
// `weights` may be null. With `counts`, an edge's weight is divided by counts[counted[edge]].
#include "warp.cuh"

extern "C" __global__ void scatter(int edges, int width, const long long* targets, const long long* sources,
                                   const float* weights, const long long* counted, const float* counts, const float* x,
                                   float* y) {
    const int warps = gridDim.x * blockDim.x / warp_size;
    for (int edge = (blockIdx.x * blockDim.x + threadIdx.x) / warp_size; edge < edges; edge += warps) {
        const float weight = (weights ? weights[edge] : 1) / (counts ? counts[counted[edge]] : 1);
        const float* from = x + sources[edge] * width;
        float* to = y + targets[edge] * width;
#pragma unroll 4
        for (int feature = threadIdx.x % warp_size; feature < width; feature += warp_size)
            atomicAdd(to + feature, weight * __ldg(from + feature));
    }
}
