// A round of label propagation. Each node takes the commonest label among its own and those of a random run of its
// neighbours, and a hash breaks ties. All read the labels of the round before, so the result never varies.
#include "walks.cuh"

constexpr int voters = 32;

__device__ __forceinline__ unsigned hashed(unsigned word) {
    word = (word ^ word >> 16) * 0x9E3779B1u;
    word = (word ^ word >> 13) * 0x85EBCA77u;
    return word ^ word >> 16;
}

extern "C" __global__ void vote(int nodes, int round, const int* __restrict__ starts, const int* __restrict__ neighbours,
                                const int* __restrict__ labels, int* __restrict__ new_labels) {
    for_each(nodes, [&](int node) {
        const unsigned begin = starts[node], degree = starts[node + 1] - begin, dice = hashed(hashed(node) + round);
        const unsigned first = degree > voters ? dice % (degree - voters + 1) : 0;
        int label[voters + 1], winner = 0;
#pragma unroll
        for (int k = 0; k < voters; k++) label[k] = k < degree ? neighbours[begin + first + k] : -1;
#pragma unroll
        for (int k = 0; k < voters; k++) label[k] = label[k] < 0 ? -1 : labels[label[k]];
        label[voters] = labels[node];

        unsigned best = 0;
#pragma unroll
        for (int k = 0; k <= voters; k++) {
            unsigned votes = 1;  // only a label's first place counts them all, which is enough
#pragma unroll
            for (int later = k + 1; later <= voters; later++) votes += label[later] == label[k];
            const unsigned score = votes << 24 | hashed(label[k] ^ dice) >> 8;
            if (label[k] >= 0 && score > best) best = score, winner = label[k];
        }
        new_labels[node] = winner;
    });
}
