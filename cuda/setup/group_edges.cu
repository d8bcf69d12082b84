// Groups a graph's edges both by row and by column, with the tasks of teams.cuh for each side, in one launch.
// Rows and columns count as one list of nodes, the rows first. An edge whose ids are out of range is left out.
//
// The entries are numbered in order: the edges that are kept, and then the added self loops. Within a group they lie in
// that order only if `unsorted` gives room to sort them.
//
// `short_row` and `team` are declared before this source.
// If `known_divisors` is given and the edges have the checksum `known`, the launch only copies those divisors.
// Every first call of a layer waits for this kernel to compile, so only the checksum's loop is unrolled.
// The caller's arrays have strides in elements. `others` holds the types of the edges, or the weights to copy.
#include "walks.cuh"
#include "warp.cuh"

constexpr int threads = 512, most_parts = threads, part_items = 1024;

enum Loops { as_given, replaced, appended };
enum Weights { no_weights, copied, normalised_floats, normalised_doubles };
enum Phase { check, clear, count, scan, fill, sort };

struct Header {
    int is_known, is_outside, teams[2];
    Word checksum, token;
};

// It starts as zeros, and the last block to leave makes the counters zero again.
struct Workspace {
    unsigned tickets, done, left;
    int is_outside;
    Word checksum;
    int kept[most_parts], sums[most_parts];
};

// The sum of `value` over the block's earlier threads. `total` gets the sum over all of them.
__device__ __forceinline__ int block_scan(int value, int& total) {
    __shared__ int of_warps[threads / warp_size];
    const int lane = threadIdx.x % warp_size, warp = threadIdx.x / warp_size;
    int sum = value;
    for (int distance = 1; distance < warp_size; distance *= 2) {
        const int other = __shfl_up_sync(whole_warp, sum, distance);
        if (lane >= distance) sum += other;
    }
    __syncthreads();
    if (lane == warp_size - 1) of_warps[warp] = sum;
    __syncthreads();
    const int of_warp = lane < threads / warp_size ? of_warps[lane] : 0;
    total = group_sum<warp_size>(of_warp);
    return group_sum<warp_size>(lane < warp ? of_warp : 0) + sum - value;
}

__device__ __forceinline__ int block_sum(int value) {
    int total;
    block_scan(value, total);
    return total;
}

template <typename T>
__device__ __forceinline__ T inverse_root(long long number) { return number ? T(1) / sqrt(T(number)) : T(0); }

extern "C" __global__ void __launch_bounds__(threads)
group_edges(int loops, int relations, int is_strict, int weighting, Word known,
            const float* known_divisors, Workspace* workspace, int first_phase, int last_phase, int asserts, Word token,
            int edges, int entries, int rows, int cols, int room, int row_tasks, int column_tasks, long long row_stride,
            long long column_stride, long long other_stride, const long long* row_ids, const long long* column_ids,
            const void* others, Header* header, int4* tasks, void* weights, float* divisors, int* counts, int* starts,
            int* columns, int* order, int2* unsorted) {
    const int nodes = rows + cols, targets = rows / max(relations, 1);
    const int parts = min(min(int(gridDim.x), most_parts), max(entries, nodes) / part_items + 1);
    if (blockIdx.x >= parts) return;

    int part;
    const auto first_of = [&](int items, int which) { return min(int(items / unsigned(parts) + 1) * which, items); };
    const auto for_own = [&](int items, auto step) {
#pragma unroll 1
        for (int item = first_of(items, part) + threadIdx.x, end = first_of(items, part + 1); item < end; item += threads) step(item);
    };
    const auto type_of = [&](int edge) { return relations ? ((const long long*)others)[edge * other_stride] : 0; };
    // An entry's (row, column), or a row of -1 if it is left out.
    const auto ends_of = [&](int entry) {
        if (entry >= edges) return int2{entry - edges, entry - edges};
        const long long row = row_ids[entry * row_stride], column = column_ids[entry * column_stride], type = type_of(entry);
        const bool is_inside = Word(row) < Word(targets) && Word(column) < Word(cols);
        const bool is_typed = !relations || Word(type) < Word(relations);
        // A self loop that is replaced may be padding, with any id. If it is appended to, the caller gives it no weight.
        if (row == column && loops == replaced) return int2{-1, 0};
        if (row == column && loops == appended && !is_inside) return int2{0, 0};
        if (is_inside && is_typed) return int2{int(relations ? row * relations + type : row), int(column)};
        if (is_typed || is_strict) workspace->is_outside = 1;
        return int2{-1, 0};
    };
    const auto length_of = [&](int node) { return starts[node + 1] - starts[node]; };

    const auto add_checksum = [&] {
        Word sum = 0;
#pragma unroll 4
        for (int edge = first_of(edges, part) + threadIdx.x, end = first_of(edges, part + 1); edge < end; edge += threads) {
            const Word source = mixed(Word(column_ids[edge * column_stride]) + (edge + 1) * 0x9E3779B97F4A7C15ull);
            const Word link = mixed(source + Word(row_ids[edge * row_stride]));
            const Word other = weighting == copied ? ((const unsigned*)others)[edge * other_stride] : type_of(edge);
            sum += others ? mixed(link + other) : link;
        }
        sum = group_sum<warp_size>(sum);
        __shared__ Word of_warps[threads / warp_size];
        if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = sum;
        __syncthreads();
        if (threadIdx.x) return;
        for (int warp = 1; warp < threads / warp_size; warp++) sum += of_warps[warp];
        atomicAdd(&workspace->checksum, sum);
    };
    const auto clear_all = [&] {
        for_own(row_tasks + column_tasks, [&](int task) { tasks[task] = {0, 0, -1, 1}; });
        for_own(nodes, [&](int node) { counts[node] = 0; });
        if (!threadIdx.x) workspace->sums[part] = -1, header->teams[0] = header->teams[1] = 0;
    };
    const auto count_entries = [&] {
        int kept = 0;
        for_own(entries, [&](int entry) {
            const int2 ends = ends_of(entry);
            if (ends.x >= 0) kept++, atomicAdd(counts + ends.x, 1), atomicAdd(counts + rows + ends.y, 1);
        });
        kept = block_sum(kept);
        if (!threadIdx.x) workspace->kept[part] = kept;
    };
    // Each part publishes its sum, and waits for those of the earlier parts, which are already running.
    const auto find_starts = [&] {
        volatile int* sums = workspace->sums;
        int own = 0, earlier = 0;
        for_own(nodes, [&](int node) { own += counts[node]; });
        own = block_sum(own);
        if (!threadIdx.x) sums[part] = own;
        __syncthreads();
        if (threadIdx.x < part) while ((earlier = sums[threadIdx.x]) < 0) {}
        int before = block_sum(earlier);
#pragma unroll 1
        for (int first = first_of(nodes, part), end = first_of(nodes, part + 1); first < end; first += threads) {
            const int node = first + threadIdx.x;
            int total;
            const int start = before + block_scan(node < end ? counts[node] : 0, total);
            if (node < end) starts[node] = start;
            before += total;
        }
        if (part == parts - 1 && !threadIdx.x) starts[nodes] = before;
    };
    const auto place_entry = [&](int entry, int2 ends, int number) {
        const int by_row = starts[ends.x + 1] - atomicAdd(counts + ends.x, -1);
        const int by_column = starts[rows + ends.y + 1] - atomicAdd(counts + rows + ends.y, -1);
        if (unsorted) unsorted[by_row] = {number, ends.y}, unsorted[by_column] = {number, ends.x};
        else columns[by_row] = ends.y, columns[by_column] = ends.x, order[by_row] = order[by_column] = number;
        if (weighting == copied) ((float*)weights)[number] = ((const float*)others)[entry * other_stride];
        if (weighting < normalised_floats) return;
        const long long degrees = 1ll * length_of(ends.x) * length_of(ends.y);
        if (weighting == normalised_floats) ((float*)weights)[number] = inverse_root<float>(degrees);
        else ((double*)weights)[number] = inverse_root<double>(degrees);
    };
    const auto fill_groups = [&] {
        const bool has_gaps = starts[rows] < entries;
        int before = has_gaps ? block_sum(threadIdx.x < part ? workspace->kept[threadIdx.x] : 0) : 0;
#pragma unroll 1
        for (int first = first_of(entries, part), end = first_of(entries, part + 1); first < end; first += threads) {
            const int entry = first + threadIdx.x;
            const int2 ends = entry < end ? ends_of(entry) : int2{-1, 0};
            int total = 0;
            const int number = has_gaps ? before + block_scan(ends.x >= 0, total) : entry;
            if (ends.x >= 0) place_entry(entry, ends, number);
            before += total;
        }
        for_own(nodes, [&](int node) {
            const int side = node >= rows, row = node - side * rows, first = starts[node], length = length_of(node);
            int4* of_side = tasks + side * row_tasks;
            divisors[node] = max(length, 1);
            if (length <= short_row) return void(of_side[room + row] = {first, first + length, row, 1});
            int4* own = of_side + team * atomicAdd(header->teams + side, 1);
            const auto start = [&](long long piece) { return first + int(length * piece / team); };
#pragma unroll 1
            for (int piece = 0; piece < team; piece++) own[piece] = {start(piece), start(piece + 1), row, team};
        });
    };
    const auto sort_groups = [&] {
        for_own(starts[nodes], [&](int place) {
            const int node = first_where(nodes, [&](int each) { return starts[each + 1] > place; });
            const int2 own = unsorted[place];
            int sorted = starts[node];
#pragma unroll 1
            for (int other = sorted, end = starts[node + 1]; other < end; other++) sorted += unsorted[other].x < own.x;
            order[sorted] = own.x, columns[sorted] = own.y;
        });
    };

    // A block takes one part of one phase at a time, and waits until the earlier phases are done. The parts go out in
    // order, and only to blocks that are running, so the wait ends however few blocks the GPU runs at once.
    __shared__ unsigned ticket;
    __shared__ bool is_known;
    volatile Workspace* const shared = workspace;
    const auto has_known_edges = [&] { return known_divisors && shared->checksum == known; };
    for (;;) {
        __syncthreads();
        if (!threadIdx.x) {
            const unsigned taken = ticket = atomicAdd(&workspace->tickets, 1u), earlier = taken / parts * parts;
            const bool is_wanted = first_phase + taken / parts <= last_phase;
            if (is_wanted && earlier) while (shared->done < parts) {}
            __threadfence();
            is_known = earlier && has_known_edges();
            if (is_wanted && !is_known) while (shared->done < earlier) {}
            __threadfence();
        }
        __syncthreads();
        const int phase = first_phase + ticket / parts;
        part = ticket % parts;
        if (phase > last_phase || (is_known && phase > clear)) break;
        if (is_known) for_own(nodes, [&](int node) { divisors[node] = known_divisors[node]; });
        else if (phase == check) add_checksum();
        else if (phase == clear) clear_all();
        else if (phase == count) count_entries();
        else if (phase == scan) find_starts();
        else if (phase == fill) fill_groups();
        else sort_groups();
        __syncthreads();
        if (!threadIdx.x) __threadfence(), atomicAdd(&workspace->done, 1u);
    }

    if (threadIdx.x) return;
    __threadfence();
    if (atomicInc(&workspace->left, parts - 1) != parts - 1) return;
    __threadfence();
    const int is_outside = shared->is_outside;
    header->is_known = has_known_edges(), header->is_outside = is_outside;
    header->checksum = shared->checksum, header->token = token;
    workspace->tickets = workspace->done = workspace->is_outside = workspace->checksum = 0;
    assert(!(asserts && is_outside) && "autotune_lib: edge_index holds an id that is not one of x's nodes, or edge_type an unknown type");
}
