// Rows shared by a team of groups, and hub rows shared by several blocks, joined in a fixed order.
//
// Each group of `lanes` lanes has a task: (first entry, end entry, row or -1, groups in its team).
// Teams are powers of two and come largest first, so none crosses a block. A hub row is a run of
// blocks at the start of the grid, and hubs[block] is (the row's first block, its blocks).
// The block that finishes last joins them. Tickets start at zero and are zero again at the end.
#pragma once
#include "numbers.cuh"

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
// Only releases. __threadfence() also acquires, which empties the L1 cache that holds the gathered rows.
__device__ __forceinline__ unsigned release_increment(unsigned* counter, unsigned limit) {
    unsigned old;
    asm volatile("atom.release.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(old) : "l"(counter), "r"(limit) : "memory");
    return old;
}
#endif

// Merges among the threads that lie `first` .. `threads` - 1 apart in a warp. The whole warp calls this,
// and `widest` is its largest `threads`.
template <int first, typename State, typename Merge>
__device__ __forceinline__ void join_in_warp(State& state, int threads, int widest, Merge merge) {
#pragma unroll 1
    for (int distance = first; distance < min(widest, warp_size); distance *= 2) {
        State other;
#pragma unroll
        for (int i = 0; i < State::size; i++) other.word[i] = __shfl_xor_sync(whole_warp, state.word[i], distance);
        if (distance < threads) merge(state, other);
    }
}

struct Team {
    static constexpr int groups = block_size / lanes, warps = block_size / warp_size;
    int begin, end, row, threads, widest;
    unsigned block;

    __device__ __forceinline__ Team(const int4* tasks, unsigned block) : block(block) {
        const int4 task = __ldg(tasks + (block * groups + threadIdx.x / lanes));
        begin = task.x, end = task.y, row = task.z, threads = task.w * lanes;
        widest = __ldg(&tasks[block * groups].w) * lanes;
    }

    __device__ __forceinline__ bool leads() const { return (threadIdx.x & (threads - 1)) < lanes && row >= 0; }

    // Gives the row's state to the team's first group, or to all of them if `everyone`. Returns false in
    // the blocks of a hub row that leave the rest to another. The whole block calls this.
    template <bool everyone, typename State, typename Merge>
    __device__ __forceinline__ bool join(State& state, const State& nothing, Merge merge, unsigned slab,
                                         int hub_blocks, const int2* hubs, unsigned* tickets, sum_t* partials) const {
        if (widest == lanes && block >= unsigned(hub_blocks)) return true;
#pragma unroll 1
        for (bool last_round = block >= unsigned(hub_blocks);; last_round = true) {
            join_in_block<everyone>(state, merge);
            if (last_round) return true;

            const int2 hub = __ldg(hubs + block);
            const long long first_slot = (long long)slab * hub_blocks + hub.x;
            sum_t* slots = partials + first_slot * (State::size * lanes) + threadIdx.x % lanes;
            if (threadIdx.x < lanes) {
#pragma unroll
                for (int i = 0; i < State::size; i++) slots[((block - hub.x) * State::size + i) * lanes] = state.word[i];
            }
            if (!finishes_last(tickets + first_slot, hub.y)) return false;
            state = nothing;
#pragma unroll 1
            for (int other = threadIdx.x / lanes; other < hub.y; other += groups) {
                State partial;
#pragma unroll
                for (int i = 0; i < State::size; i++) partial.word[i] = __ldcg(slots + (other * State::size + i) * lanes);
                merge(state, partial);
            }
        }
    }

  private:
    template <bool everyone, typename State, typename Merge>
    __device__ __forceinline__ void join_in_block(State& state, Merge merge) const {
        join_in_warp<lanes>(state, threads, __shfl_sync(whole_warp, threads, 0), merge);
        if (widest <= warp_size) return;
        __shared__ sum_t shares[warps][State::size][lanes];
        const int warp = threadIdx.x / warp_size, lane = threadIdx.x % lanes;
        if (threadIdx.x % warp_size < lanes) {
#pragma unroll
            for (int i = 0; i < State::size; i++) shares[warp][i][lane] = state.word[i];
        }
        __syncthreads();
        const int count = threads / warp_size, first = warp & -count;
        if (count < 2 || !(everyone || warp == first)) return;
#pragma unroll 1
        for (int other = everyone ? 0 : 1; other < count; other++) {
            State share;
#pragma unroll
            for (int i = 0; i < State::size; i++) share.word[i] = shares[first + other][i][lane];
            if (other) merge(state, share);
            else state = share;
        }
    }

    __device__ __forceinline__ static bool finishes_last(unsigned* ticket, unsigned blocks) {
        __shared__ bool last;
        __syncthreads();
        if (threadIdx.x == 0) {
            last = release_increment(ticket, blocks - 1) == blocks - 1;
            if (last) __threadfence();
        }
        __syncthreads();
        return last;
    }
};
