// Finds how few bytes hold a matrix's values exactly, or else writes them in `stored_t` to a format's places.
//
// `table` is a hash table of the distinct values, as the bits of doubles, and a value's code is its slot there.
// It starts as -0.0, which is padding and keeps slot 0. A value of -0.0 is stored as 0.0. `findings` starts as zeros.
#include "walks.cuh"

constexpr int code_count = 256;
constexpr Word padding = 1ull << 63;
enum Finding { has_many, needs_doubles };

__device__ __forceinline__ Word word_of(double value) { return value == 0 ? 0 : __double_as_longlong(value); }

// The first slot on the word's way that `takes` it, or 0.
template <typename Test>
__device__ __forceinline__ int slot_of(Word word, Test takes) {
    const unsigned start = word * 0x9E3779B97F4A7C15ull >> 40;
    for (int tries = 0; tries < code_count - 1; tries++)
        if (const int slot = 1 + (start + tries) % (code_count - 1); takes(slot)) return slot;
    return 0;
}

__device__ __forceinline__ bool insert(Word* table, Word word) {
    return slot_of(word, [&](int slot) {
        const Word found = atomicCAS(table + slot, padding, word);
        return found == padding || found == word;
    });
}

// Without `places`, the values stay in their order.
extern "C" __global__ void store_values(int is_writing, int entries, const value_t* __restrict__ values, Word* table,
                                        int* findings, const place_t* __restrict__ places, stored_t* stored) {
    __shared__ Word own_table[code_count];
    own_table[threadIdx.x] = is_writing ? table[threadIdx.x] : padding;
    __syncthreads();
    if (is_writing) {
        if (sizeof(stored_t) == 1 && blockIdx.x == 0)
            ((value_t*)stored - code_count)[threadIdx.x] = __longlong_as_double(own_table[threadIdx.x]);
        for_each(entries, [&](int entry) {
            const Word word = word_of(values[entry]);
            stored_t& target = stored[places ? places[entry] : entry];
            if (sizeof(stored_t) == 1) target = slot_of(word, [&](int slot) { return own_table[slot] == word; });
            else target = __longlong_as_double(word);
        });
        return;
    }
    bool fits = true, is_single = true;
    Word last = padding;
    for_each(entries, [&](int entry) {
        const Word word = word_of(values[entry]);
        is_single &= word_of(float(values[entry])) == word;
        fits = fits && (word == last || insert(own_table, last = word));
    });
    __syncthreads();
    const bool is_known = __ldcg(findings + has_many);
    if (!is_known && !(fits && (own_table[threadIdx.x] == padding || insert(table, own_table[threadIdx.x]))))
        findings[has_many] = 1;
    if (!is_single && !__ldcg(findings + needs_doubles)) findings[needs_doubles] = 1;
}
