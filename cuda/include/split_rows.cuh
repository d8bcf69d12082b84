// Adds up a row that several warps share, in a fixed order and within one launch.
//
// Each warp draws a ticket before it works and publishes its partial sum afterwards. The warp with
// the last ticket collects. All the others are already running by then and publish before they wait
// for anything, so the wait ends whatever order blocks are scheduled in.
//
// A partial sum is its own "ready" flag. That avoids __threadfence(), which would empty the L1 cache
// that holds x. Tickets and slots start at zero and are zero again when the launch ends.
#pragma once
#include "warp.cuh"

struct SplitRows {
    unsigned* tickets;
    volatile unsigned long long* slots;

    // Two launches that wrongly share a workspace get NaN after this many polls and do not hang.
    static constexpr int poll_limit = 1 << 24;
    static constexpr int polls_in_flight = 4;

    // One lane calls this. The row's pieces own slots first .. first + pieces - 1.
    __device__ __forceinline__ int draw_ticket(int first, int pieces) const {
        return atomicInc(tickets + first, pieces - 1);
    }

    // Slots hold inverted bits, so zero means "empty". The one NaN that inverts to zero becomes another.
    __device__ __forceinline__ void publish(int slot, value_t partial) const {
        const unsigned long long word = ~__double_as_longlong(partial);
        slots[slot] = word ? word : 1;
    }

    // The whole warp calls this, and every lane gets the row's sum.
    __device__ __forceinline__ value_t collect(int first, int pieces, int lane) const {
        value_t sum = 0;
        for (int piece = lane; piece < pieces; piece += warp_size * polls_in_flight) {
            volatile unsigned long long* slot = slots + first + piece;
            unsigned long long word[polls_in_flight];
#pragma unroll
            for (int k = 0; k < polls_in_flight; k++)
                word[k] = piece + k * warp_size < pieces ? slot[k * warp_size] : 0;
#pragma unroll
            for (int k = 0; k < polls_in_flight; k++) {
                if (piece + k * warp_size >= pieces) break;
#pragma unroll 1
                for (int polls = 0; !word[k] && polls < poll_limit; polls++) word[k] = slot[k * warp_size];
                slot[k * warp_size] = 0;
                sum += value_t(__longlong_as_double(~word[k]));
            }
        }
        return group_sum<warp_size>(sum);
    }
};
