// The product of two CSR matrices, with sorted columns. One launch counts the rows' entries, and another fills them in.
//
// A group of `lanes` threads takes a row, and gathers its columns in a hash table in shared memory. A row that does not
// fit is listed for a launch with more lanes. In the last resort a block has a table with a slot for every column.
// Terms are added as integers, in units that suit the row, so the sums do not depend on the order of the atomics.
#include "walks.cuh"

constexpr int threads = 256, slots_each = 8, entries_each = 6, vacant = -1, too_long = 0x7fffffff;

struct Matrix {
    const int *starts, *columns;
    const double* values;
};

__shared__ int hashed_keys[threads * slots_each], found_keys[threads * slots_each], counts[threads], exponents[threads];
__shared__ Word hashed_sums[threads * slots_each];

// Calls visit(column, term) for this lane's share of a row's terms, until that returns false. `across` lanes share a
// row of the right matrix.
template <typename Visit>
__device__ __forceinline__ void for_terms(Matrix left, Matrix right, int row, int lane, int lanes, int across, Visit visit) {
    for (int entry = left.starts[row] + lane / across, end = left.starts[row + 1]; entry < end; entry += lanes / across) {
        const int middle = left.columns[entry];
        const double factor = left.values[entry];
        for (int other = right.starts[middle] + lane % across, last = right.starts[middle + 1]; other < last; other += across)
            if (!visit(right.columns[other], factor * right.values[other])) return;
    }
}

template <bool is_hashed>
struct Table {
    int* keys;
    Word* sums;
    int slots, group;

    // The column's slot. A new column is counted and listed.
    __device__ __forceinline__ int slot_of(int column) const {
        int slot = is_hashed ? column * 0x9E3779B1u >> 16 & slots - 1 : column;
        for (;; slot = slot + 1 & slots - 1) {
            int key = ((volatile int*)keys)[slot];
            if (key == vacant && (key = atomicCAS(keys + slot, vacant, column)) == vacant) {
                const int place = atomicAdd(counts + group, 1);
                if (is_hashed) found_keys[group * slots + place] = column;
                return slot;
            }
            if (key == column) return slot;
        }
    }

    // Calls write(place, column, sum) for this lane's share of the entries. The whole block calls this.
    template <typename Write>
    __device__ __forceinline__ void in_order(int lane, int lanes, Write write) const {
        if (is_hashed) {
            const int *listed = found_keys + group * slots, count = counts[group];
            for (int own = lane; own < count; own += lanes) {
                int place = 0;
                for (int other = 0; other < count; other++) place += listed[other] < listed[own];
                write(place, listed[own], sums[slot_of(listed[own])]);
            }
            return;
        }
        const long long run = slots / threads + 1, first = lane * run, end = first + run < slots ? first + run : slots;
        int own = 0, place = 0;
        for (long long column = first; column < end; column++) own += __ldcg(keys + column) != vacant;
        found_keys[lane] = own;
        __syncthreads();
        for (int other = 0; other < lane; other++) place += found_keys[other];
        for (long long column = first; column < end; column++)
            if (__ldcg(keys + column) != vacant) write(place++, int(column), __ldcg(sums + column));
    }
};

// It takes the `count` rows in `listed`, or the first so many if that is null. Without `starts` it writes `lengths` and
// `units`, and appends to `overflowed`. With `whole_keys`, each block has `cols` of those and of `whole_sums`.
extern "C" __global__ void __launch_bounds__(threads)
multiply_sparse(int count, int lanes, int across, int cols, const int* listed, const int* left_starts,
                const int* left_columns, const double* left_values, const int* right_starts, const int* right_columns,
                const double* right_values, int* whole_keys, Word* whole_sums, int* lengths, int* units, const int* starts,
                int* columns, double* values, int* overflowed, int* overflows) {
    const Matrix left{left_starts, left_columns, left_values}, right{right_starts, right_columns, right_values};
    const int lane = threadIdx.x % lanes, group = threadIdx.x / lanes, groups = threads / lanes;
    const auto work = [&](const auto table, const int limit) {
        for (long long first = blockIdx.x * groups; first < count; first += gridDim.x * groups) {
            const int place = first + group, row = place >= count ? -1 : listed ? listed[place] : place;
            const bool is_mine = row >= 0 && (!starts || lengths[row] <= limit);
            for (int slot = lane; slot < table.slots; slot += lanes) table.keys[slot] = vacant, table.sums[slot] = 0;
            if (!lane) counts[group] = 0, exponents[group] = -900;
            __syncthreads();
            if (is_mine && starts) {
                const double scale = ldexp(1.0, -units[row]);
                for_terms(left, right, row, lane, lanes, across, [&](int column, double term) {
                    return atomicAdd(table.sums + table.slot_of(column), Word((long long)rint(term * scale))), true;
                });
            } else if (is_mine) {
                double size = 0;
                for_terms(left, right, row, lane, lanes, across, [&](int column, double term) {
                    return table.slot_of(column), size += fabs(term), ((volatile int*)counts)[group] <= limit;
                });
                if (size > 0) atomicMax(exponents + group, min(ilogb(size * lanes), 1000));
            }
            __syncthreads();
            if (is_mine && starts) {
                const double unit = ldexp(1.0, units[row]);
                table.in_order(lane, lanes, [&, begin = starts[row]](int rank, int column, Word sum) {
                    columns[begin + rank] = column, values[begin + rank] = (long long)sum * unit;
                });
            } else if (is_mine && !lane) {
                lengths[row] = counts[group] <= limit ? counts[group] : too_long, units[row] = exponents[group] - 61;
                if (counts[group] > limit) overflowed[atomicAdd(overflows, 1)] = row;
            }
            __syncthreads();
        }
    };
    const int slots = lanes * slots_each;
    const long long own = (long long)blockIdx.x * cols;
    if (whole_keys) work(Table<false>{whole_keys + own, whole_sums + own, cols, 0}, too_long);
    else work(Table<true>{hashed_keys + group * slots, hashed_sums + group * slots, slots, group}, lanes * entries_each);
}
