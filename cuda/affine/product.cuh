// A block's tile_m x tile_n tile of a matrix product, with thread_m x thread_n sums in each thread's registers.
//
// Slices of depth tile_depth go from memory through registers into one of two buffers in shared memory, while the
// other is multiplied. `ragged` says that some tile reaches past its array, and is then filled with zeros.
#pragma once
#include "packs.cuh"

constexpr int wide = 16 / sizeof(value_t);
using Wide = Packed<wide>;

constexpr int threads_m = tile_m / thread_m, threads_n = tile_n / thread_n;
constexpr int lanes_n = least(threads_n, 8), lanes_m = 32 / lanes_n;
constexpr int left_pitch = tile_m + wide;  // the left slice is stored transposed, and this spreads it over the banks
constexpr int buffer_size = tile_depth * (left_pitch + tile_n);
static_assert(threads_m * threads_n == block_size && threads_m % lanes_m == 0, "warps must tile the block");

// One thread's part of a rows x cols slice.
template <int rows, int cols>
struct Slice {
    static constexpr int line = cols / vector, count = tiles_in(rows * line, block_size);
    Pack packs[count];

    template <typename Visit>
    __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
        for (int n = 0; n < count; n++) {
            const bool is_even = block_size % line == 0;  // then all of a thread's packs are in one column
            const unsigned place = threadIdx.x + n * block_size;
            const int row = is_even ? threadIdx.x / line + n * (block_size / line) : place / line;
            if (rows * line >= block_size || row < rows) visit(packs[n], row, (is_even ? threadIdx.x : place) % line * vector);
        }
    }

    __device__ __forceinline__ void fetch(const value_t* corner, long long pitch, int rows_left, int cols_left) {
        each([&](Pack& pack, int row, int col) {
            pack = !ragged || (row < rows_left && col < cols_left) ? load(corner + row * pitch + col) : Pack{};
        });
    }
};

using LeftSlice = Slice<tile_m, tile_depth>;
using RightSlice = Slice<tile_depth, tile_n>;

struct Product {
    value_t sums[thread_m][thread_n] = {};

    // Lanes are in Z order, in which shared memory serves two quarters of a warp at once.
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_m = (warp / (threads_n / lanes_n) * lanes_m + lane / (2 * lanes_n) * 2 + lane % 2) * wide;
    const int first_n = (warp % (threads_n / lanes_n) * lanes_n + lane / 2 % lanes_n) * wide;

    // fetch(left, right, stays) moves on, unless it `stays`, and loads. finish(right) may change what has arrived.
    template <typename Fetch, typename Finish>
    __device__ __forceinline__ void add(int steps, Fetch fetch, Finish finish) {
        extern __shared__ Wide staged[];
        value_t* const buffers = (value_t*)staged;
        LeftSlice left;
        RightSlice right;
        Wide from_left[2][thread_m / wide], from_right[2][thread_n / wide];
        int buffer = 0;

        const auto stage = [&] {
            value_t* const to = buffers + buffer;
            finish(right);
            left.each([&](Pack& pack, int row, int col) {
#pragma unroll
                for (int v = 0; v < vector; v++) to[(col + v) * left_pitch + row] = pack.item[v];
            });
            right.each([&](Pack& pack, int row, int col) { store(to + tile_depth * left_pitch + row * tile_n + col, pack); });
            __syncthreads();
        };
        const auto read = [&](int depth) {
            const value_t* const from = buffers + buffer;
#pragma unroll
            for (int p = 0; p < thread_m / wide; p++)
                from_left[depth % 2][p] = load<Wide>(from + depth * left_pitch + first_m + p * threads_m * wide);
#pragma unroll
            for (int q = 0; q < thread_n / wide; q++)
                from_right[depth % 2][q] =
                    load<Wide>(from + tile_depth * left_pitch + depth * tile_n + first_n + q * threads_n * wide);
        };

        if (!steps) return;
        fetch(left, right, true);
        stage();
        read(0);
#pragma unroll 1
        for (int step = 1; step <= steps; step++) {
            // The last step fetches its own slices again, which keeps branches out of the loop.
            fetch(left, right, step == steps);
#pragma unroll
            for (int depth = 0; depth < tile_depth; depth++) {
                if (depth == tile_depth - 1) {
                    buffer = buffer_size - buffer;
                    stage();
                }
                read((depth + 1) % tile_depth);
#pragma unroll
                for (int m = 0; m < thread_m; m++)
#pragma unroll
                    for (int turn = 0; turn < thread_n; turn++) {
                        const int n = m % 2 ? thread_n - 1 - turn : turn;  // back and forth, to reuse an operand
                        sums[m][n] += from_left[depth % 2][m / wide].item[m % wide] * from_right[depth % 2][n / wide].item[n % wide];
                    }
            }
        }
    }

    __device__ __forceinline__ void write(value_t* corner, long long pitch, int rows_left, int cols_left) const {
#pragma unroll
        for (int m = 0; m < thread_m; m++)
#pragma unroll
            for (int n = 0; n < thread_n; n += vector) {
                const int row = first_m + m / wide * threads_m * wide + m % wide;
                const int col = first_n + n / wide * threads_n * wide + n % wide;
                Pack pack;
#pragma unroll
                for (int v = 0; v < vector; v++) pack.item[v] = sums[m][n + v];
                if (!ragged || (row < rows_left && col < cols_left)) store(corner + row * pitch + col, pack);
            }
    }
};
