// Matrices that are dense enough to be multiplied as if they were full. The columns that a panel of rows uses are
// cut into strips of 32. For each strip and row there is a mask of the columns that hold an entry, and the first entry.
//
// A block takes a piece of a panel, some strips at a step, and stages their rows of the dense operands in shared memory.
// A warp takes 16 rows of one strip. A task is (panel, first strip, end strip, piece) and (the panel's pieces, its first
// slot of partial sums, unused, unused).
//
// block_size  threads in a block
// panel_rows  rows in a panel
// resident    blocks on a multiprocessor. Panels are cut until there are about that many
#pragma once
#include "planes.cuh"
#include "entries.cuh"

constexpr int strip_columns = 32, row_warps = panel_rows / side, step_strips = warps / row_warps;
template <int features> using StepRows = StagedPlanes<step_strips * strip_columns, features>;

extern __shared__ uint4 stage[];

__device__ __forceinline__ int warps_first_row() { return threadIdx.x / warp_size % row_warps * side; }
__device__ __forceinline__ int warps_strip() { return threadIdx.x / warp_size / row_warps; }

// A number for each of a lane's cells of a strip: [eight columns][2 * lower row + odd column].
template <typename Number>
struct Cells { Number at[4][4]; };

// Of rows g and g + 8.
struct Masks {
    uint2 row[2];

    __device__ __forceinline__ static int column(int eight, int i) { return 8 * eight + threadIdx.x % 4 * 2 + i % 2; }
    __device__ __forceinline__ bool has(int eight, int i) const { return row[i / 2].x >> column(eight, i) & 1; }
    __device__ __forceinline__ bool any_in_warp() const { return __ballot_sync(whole_warp, (row[0].x | row[1].x) != 0); }

    // Zero in an empty cell.
    template <typename Number, typename Index>
    __device__ __forceinline__ Cells<Number> read(const Number* numbers, const Index& index) const {
        Cells<Number> cells{};
#pragma unroll
        for (int n = 0; n < 16; n++) {
            const uint2 own = row[n % 4 / 2];
            const int entry = own.y + __popc(own.x & ((1u << column(n / 4, n % 4)) - 1));
            if (has(n / 4, n % 4)) cells.at[n / 4][n % 4] = numbers[index(entry)];
        }
        return cells;
    }
};

struct Step {
    int columns[StepRows<side>::passes];  // whose rows this thread fetches
    Masks masks;
};

// Goes through a task's strips, reading their columns and masks two steps ahead.
struct Walk {
    const int* columns;
    const uint2* masks;
    int panel, strip, end, piece, pieces, first_slot;
    Step next, later;

    __device__ __forceinline__ Walk(const int4* task, const int* columns, const uint2* masks) : columns(columns), masks(masks) {
        const int4 own = __ldg(task), split = __ldg(task + 1);
        panel = own.x, strip = own.y, end = own.z, piece = own.w, pieces = split.x, first_slot = split.y;
        next = step_at(strip), later = step_at(strip + step_strips);
    }

    __device__ __forceinline__ bool goes_on() const { return strip < end; }

    // Returns the masks of the step that was next.
    __device__ __forceinline__ Masks advance() {
        const Masks now = next.masks;
        strip += step_strips;
        next = later, later = step_at(strip + step_strips);
        return now;
    }

  private:
    __device__ __forceinline__ Step step_at(int first) const {
        Step step;
#pragma unroll
        for (int p = 0; p < StepRows<side>::passes; p++) {
            const int place = StepRows<side>::own_row(p);
            step.columns[p] = first + place / strip_columns < end ? __ldg(columns + (long long)first * strip_columns + place) : -1;
        }
        const uint2* own = masks + (long long)(first + warps_strip()) * panel_rows + warps_first_row() + threadIdx.x % warp_size / 4;
#pragma unroll
        for (int r = 0; r < 2; r++) step.masks.row[r] = first + warps_strip() < end ? __ldg(own + 8 * r) : uint2{0, 0};
        return step;
    }
};
