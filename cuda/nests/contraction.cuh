// A block's tile_m x tile_n tile of a product whose two sides are any functions of a line and a depth.
//
// Slices of depth tile_k go through registers into one of two buffers in shared memory, while the other is multiplied.
// A warp has warp_m x 32 sums, as pieces of 16 x 8. With g = lane / 4 and t = lane % 4, a lane has the rows g and
// g + 8 and the columns 2t and 2t + 1 of each piece, as the tensor cores lay them out. Doubles are multiplied there.
#pragma once
#include "numbers.cuh"

#ifdef __CUDA_ARCH__  // the tests' emulation has its own
// Adds a product of depth 4. A lane has the left side's rows g and g + 8 and the right side's column g, at depth t.
__device__ __forceinline__ void mma_double(double (&c)[4], double upper, double lower, double right) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(upper), "d"(lower), "d"(right));
#else
#pragma unroll
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(c[2 * half]), "+d"(c[2 * half + 1]) : "d"(half ? lower : upper), "d"(right));
#endif
}
#elif defined(__CUDACC__)
__device__ void mma_double(double (&c)[4], double upper, double lower, double right);
#endif

// One thread's share of `lines` x `depth` values. Neighbouring threads take neighbouring depths, or else lines.
template <typename T, int lines, int depth, int threads, bool along_depth>
struct Slice {
    static constexpr int width = along_depth ? depth : lines, count = ceil_div(lines * depth, threads);
    static constexpr int pitch = width + 4;  // which spreads a piece over the banks
    T values[count];

    __device__ __forceinline__ static int at(int line, int k) { return along_depth ? line * pitch + k : k * pitch + line; }

    template <typename Visit>
    __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
        for (int n = 0; n < count; n++) {
            const bool is_even = threads % width == 0;  // then a thread's values differ in one coordinate only
            const int place = threadIdx.x + n * threads;
            const int slow = is_even ? threadIdx.x / width + n * (threads / width) : place / width;
            const int fast = (is_even ? threadIdx.x : place) % width;
            if ((n + 1) * threads <= lines * depth || place < lines * depth)
                visit(values[n], along_depth ? slow : fast, along_depth ? fast : slow);
        }
    }
};

template <typename T, int tile_m, int tile_n, int tile_k, int warp_m>
struct Contraction {
    static constexpr int warps_n = tile_n / 32, threads = tile_m / warp_m * tile_n, pieces_m = warp_m / 16, pieces_n = 4;
    static constexpr int left_size = (tile_m + 4) * (tile_k + 4), buffer_size = left_size + (tile_n + 4) * (tile_k + 4);
    static constexpr int registers = (warp_m + (tile_m + tile_n) * tile_k / threads) * sizeof(T) / 4 + 56;
    static constexpr int resident = most(1, least(8, 65536 / (threads * registers)));
    static_assert(tile_m % warp_m == 0 && tile_n % 32 == 0 && tile_k % 4 == 0, "warps must tile the block");

    T* const buffers;
    const int first_m, first_n;
    T sums[pieces_m][pieces_n][4] = {};
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int top = threadIdx.x / 32 / warps_n * warp_m, side = threadIdx.x / 32 % warps_n * 32;

    // Adds left(m, k) * right(n, k) for k from first_k to at least last_k. Both must give 0 beyond their bounds.
    template <bool left_along_k, bool right_along_k, typename Left, typename Right>
    __device__ __forceinline__ void add(int first_k, int last_k, Left left_at, Right right_at) {
        Slice<T, tile_m, tile_k, threads, left_along_k> left;
        Slice<T, tile_n, tile_k, threads, right_along_k> right;
        const auto fetch = [&](int from) {
            left.each([&](T& value, int m, int k) { value = left_at(first_m + m, from + k); });
            right.each([&](T& value, int n, int k) { value = right_at(first_n + n, from + k); });
        };
        const auto stage = [&](T* to) {
            left.each([&](T& value, int m, int k) { to[left.at(m, k)] = value; });
            right.each([&](T& value, int n, int k) { to[left_size + right.at(n, k)] = value; });
            __syncthreads();
        };
        if (first_k > last_k) return;
        fetch(first_k);
        stage(buffers);
        int buffer = 0;
#pragma unroll 1
        for (int from = first_k; from <= last_k; from += tile_k) {
            fetch(from + tile_k);
            const T* staged = buffers + buffer;
            multiply([&](int m, int k) { return staged[left.at(top + m, k)]; },
                     [&](int n, int k) { return staged[left_size + right.at(side + n, k)]; });
            stage(buffers + (buffer = buffer_size - buffer));
        }
    }

    template <typename Left, typename Right>
    __device__ __forceinline__ void multiply(Left left, Right right) {
        constexpr bool has_tensor_cores = sizeof(T) == 8;
#pragma unroll
        for (int k = 0; k < tile_k; k += has_tensor_cores ? 4 : 1)
#pragma unroll
            for (int m = 0; m < pieces_m; m++)
#pragma unroll
                for (int n = 0; n < pieces_n; n++) {
                    if constexpr (has_tensor_cores) {
                        mma_double(sums[m][n], left(16 * m + g, k + t), left(16 * m + g + 8, k + t), right(8 * n + g, k + t));
                    } else {
#pragma unroll
                        for (int s = 0; s < 4; s++) sums[m][n][s] += left(16 * m + g + s / 2 * 8, k) * right(8 * n + 2 * t + s % 2, k);
                    }
                }
    }

    // Calls visit(m, n, sum, place) for each of this thread's 16 sums in one row of pieces.
    template <typename Visit>
    __device__ __forceinline__ void each_in(int m, Visit visit) {
#pragma unroll
        for (int place = 0; place < 4 * pieces_n; place++) {
            const int n = place / 4, s = place % 4;
            visit(first_m + top + 16 * m + g + s / 2 * 8, first_n + side + 8 * n + 2 * t + s % 2, sums[m][n][s], place);
        }
    }

    __device__ __forceinline__ void scale(T factor) {
#pragma unroll
        for (int m = 0; m < pieces_m; m++) each_in(m, [&](int, int, T& sum, int) { sum *= factor; });
    }

    // A zero outside a triangle times an infinity gives NaN, so `again(m, n)` works out whatever is not finite.
    template <typename Again>
    __device__ __forceinline__ void mend(Again again) {
        T nothing = 0, kept[pieces_m][4 * pieces_n];
#pragma unroll
        for (int m = 0; m < pieces_m; m++) each_in(m, [&](int, int, T sum, int) { nothing += sum * 0; });
        if (nothing == 0) return;
#pragma unroll 1
        for (int at = 0; at < 4 * pieces_m * pieces_n; at++) {
            const int m = at / (4 * pieces_n), place = at % (4 * pieces_n);
            kept[m][place] = again(first_m + top + 16 * m + g + place % 4 / 2 * 8, first_n + side + place / 4 * 8 + 2 * t + place % 2);
        }
#pragma unroll
        for (int m = 0; m < pieces_m; m++) each_in(m, [&](int, int, T& sum, int place) { sum = kept[m][place]; });
    }

    // Calls work(m, n, sum, old_at(m, n)). The old values are loaded in batches, which a store in between would prevent.
    template <typename Old, typename Work>
    __device__ __forceinline__ void finish(Old old_at, Work work) {
#pragma unroll
        for (int m = 0; m < pieces_m; m++) {
            T old[4 * pieces_n];
            each_in(m, [&](int i, int j, T, int place) { old[place] = old_at(i, j); });
            each_in(m, [&](int i, int j, T sum, int place) { work(i, j, sum, old[place]); });
        }
    }
};
