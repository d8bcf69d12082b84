// What attention's three passes share: the score of an entry, and how a group of lanes holds several heads of a row.
//
// A head has `head_lanes` lanes, which cover all of its features, so its dot products stay among them. A group has
// lanes / head_lanes heads, whose gathers are one run of memory however narrow each is. Further heads are in further slabs.
//
// The score is q . k * factor + bias. With `gat`, q and k are one number each and it is leaky(q + k + bias). With `gatv2`,
// v is also the key, and it is att . leaky(q + v) + bias. For those two, `factor` is the slope below zero.
// An edge's features are added to the key, and for the dot product also to the value.
#pragma once
#include "entry_rows.cuh"
#include "online_softmax.cuh"
#include "teams.cuh"

namespace one_head {
constexpr int lanes = head_lanes;
#include "dense_rows.cuh"
}
using one_head::DenseRows;
using one_head::items;
using one_head::RowPart;

constexpr bool by_dot = !gat && !gatv2;
constexpr int key_items = gat ? 1 : items;

// What the pass over the rows leaves for that over the columns, for each row and head.
struct alignas(16) Summary {
    sum_t largest, normaliser;  // the log-sum-exp in two parts, since their sum would lose the second beside a large bias
    sum_t mean_gradient;        // of the weights, averaged with them
    sum_t query;                // with `gat`, which saves a gather
};

struct Head {
    unsigned slab, block;
    int index, count;

    __device__ __forceinline__ Head(unsigned blocks, int heads) : slab(blockIdx.x / blocks), count(heads) {
        block = blockIdx.x - slab * blocks;
        index = slab * (lanes / head_lanes) + threadIdx.x % lanes / head_lanes;
    }

    __device__ __forceinline__ bool exists() const { return !ragged || index < count; }
    __device__ __forceinline__ bool writes() const { return exists() && threadIdx.x % head_lanes == 0; }
    __device__ __forceinline__ long long at(int row) const { return (long long)row * count + index; }

    __device__ __forceinline__ DenseRows of(const value_t* data, unsigned stride, int width) const {
        return DenseRows::of(data, stride, width, index, exists() ? 0 : width);
    }
};

// A query or a key.
struct Node {
    RowPart part;
    sum_t term;
};

struct Nodes {
    DenseRows rows;
    const value_t* terms;
    Head head;

    __device__ __forceinline__ Nodes(const Head& head, const value_t* data, unsigned stride, int width)
        : rows(head.of(data, stride, width)), terms(data + head.index), head(head) {}

    __device__ __forceinline__ value_t* term_of(int row) const {
        return (value_t*)((char*)terms + (unsigned long long)unsigned(row) * rows.stride);
    }

    __device__ __forceinline__ void refill(Node& node, int row) const {
        if constexpr (!gat) rows.refill(node.part, row);
        else if (row >= 0 && head.exists()) node.term = widen(*term_of(row));
    }

    __device__ __forceinline__ void store(int row, const sum_t* sums, sum_t factor) const {
        if constexpr (!gat) rows.store(row, sums, factor);
        else if (head.writes()) assign(*term_of(row), sums[0] * factor);
    }
};

struct Edge {
    RowPart part;
    sum_t bias, kept;  // what dropout multiplies its weight by
    int position;
};

// The SplitMix64 stream that ops/scores.py draws from too, as a number from 0 up to 1.
__device__ __forceinline__ float uniform(unsigned long long seed, long long index) {
    unsigned long long word = seed + index * 0x9E3779B97F4A7C15ull;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
    word = (word ^ word >> 27) * 0x94D049BB133111EBull;
    return unsigned(word >> 40) * 0x1p-24f;
}

struct Scorer {
    Head head;
    DenseRows features;
    RowPart att{};
    const int* order;
    const value_t* bias;
    unsigned long long seed;
    sum_t factor, dropout, gain;

    __device__ __forceinline__ Scorer(const Head& head, int width, const int* order, const value_t* att_data,
                                      const value_t* bias, const value_t* edges, unsigned edges_stride,
                                      const long long* seed, sum_t factor, sum_t dropout)
        : head(head), features(head.of(edges, edges_stride, width)), order(order), bias(bias),
          seed(dropping ? *seed : 0), factor(factor), dropout(dropout), gain(dropping && dropout < 1 ? 1 / (1 - dropout) : 0) {
        if constexpr (gatv2) head.of(att_data, 0, width).refill(att, 0);
    }

    __device__ __forceinline__ void refill(Edge& edge, const Batch<unroll>& batch, int k) const {
        if constexpr (edged || biased || dropping) edge.position = position_of(order, batch, k);
        if constexpr (edged) features.refill<true>(edge.part, edge.position);
        if (biased && edge.position >= 0 && head.exists())
            edge.bias = widen(bias[shared_bias ? edge.position : head.at(edge.position)]);
        edge.kept = !dropping ? 1 : uniform(seed, head.at(edge.position)) >= dropout ? gain : 0;
    }

    __device__ __forceinline__ static sum_t with_edge(sum_t item, const Edge& edge, int i) {
        return edged ? item + edge.part[i] : item;
    }

    // What goes into leaky().
    __device__ __forceinline__ static sum_t input(const Node& q, const Node& k, const Edge& edge, int i) {
        if constexpr (gat) return biased ? q.term + k.term + edge.bias : q.term + k.term;
        return with_edge(q.part[i] + k.part[i], edge, i);
    }

    __device__ __forceinline__ sum_t slope(sum_t input) const { return input > 0 ? 1 : factor; }
    __device__ __forceinline__ sum_t leaky(sum_t input) const { return input > 0 ? input : input * factor; }

    // The whole warp calls this and the next.
    __device__ __forceinline__ sum_t score(const Node& q, const Node& k, const Edge& edge) const {
        if constexpr (gat) return leaky(input(q, k, edge, 0));
        sum_t sum = 0;
#pragma unroll
        for (int i = 0; i < items; i++)
            sum += gatv2 ? att[i] * leaky(input(q, k, edge, i)) : q.part[i] * with_edge(k.part[i], edge, i);
        sum = group_sum<head_lanes>(sum);
        return (by_dot ? sum * factor : sum) + (biased ? edge.bias : -sum_t(0));
    }

    __device__ __forceinline__ static sum_t message(const RowPart& value, const Edge& edge, int i) {
        return by_dot ? with_edge(value[i], edge, i) : value[i];
    }

    // The gradient of an entry's weight.
    __device__ __forceinline__ static sum_t weight_gradient(const RowPart& grad, const RowPart& value, const Edge& edge) {
        sum_t sum = 0;
#pragma unroll
        for (int i = 0; i < items; i++) sum += grad[i] * message(value, edge, i);
        return group_sum<head_lanes>(sum) * edge.kept;
    }
};

// A batch of a row's neighbours.
struct Neighbours {
    Node keys[unroll] = {}, values[unroll] = {};
    Edge edges[unroll] = {};

    __device__ __forceinline__ const Node& key(int k) const { return gatv2 ? values[k] : keys[k]; }

    // Gathers and scores them. The whole warp calls this.
    __device__ __forceinline__ Sums<unroll> scores(const Scorer& scorer, const Node& query, const Nodes& all_keys,
                                                   const DenseRows& all_values, const Batch<unroll>& batch) {
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            if constexpr (!gatv2) all_keys.refill(keys[k], batch.column[k]);
            all_values.refill(values[k].part, batch.column[k]);
            scorer.refill(edges[k], batch, k);
        }
        Sums<unroll> found;
#pragma unroll
        for (int k = 0; k < unroll; k++) {
            const sum_t score = scorer.score(query, key(k), edges[k]);
            found.word[k] = batch.column[k] >= 0 ? score : minus_infinity();
        }
        return found;
    }
};
