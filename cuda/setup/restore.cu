// Puts back an operand that a timed kernel updates in place. Both arrays are aligned to 16 bytes.
#include "walks.cuh"

extern "C" __global__ void restore(Word bytes, char* __restrict__ to, const char* __restrict__ from) {
    const Word packs = bytes / sizeof(int4), rest = packs * sizeof(int4);
    for_each(packs, [&](int i) { ((int4*)to)[i] = ((const int4*)from)[i]; });
    for_each(bytes - rest, [&](int i) { to[rest + i] = from[rest + i]; });
}
