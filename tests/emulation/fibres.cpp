// Runs a grid on one host thread. Each CUDA thread is a fibre, and a warp runs until it ends or meets a barrier.
// Blocks and warps take their turns in a shuffled order, so a kernel that relies on the order fails.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "cuda.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
constexpr unsigned max_threads = 1024, stack_bytes = 1 << 16, max_shared_bytes = 232448, guard_bytes = 256;
alignas(16) unsigned char dynamic_shared[max_shared_bytes + guard_bytes];

namespace {
enum State { ready, at_warp, at_block, done };
struct Fibre {
    jmp_buf context;
    State state;
    char* stack;
};

Fibre fibres[max_threads];
unsigned running;
jmp_buf scheduler;
Word brought[32], exchanged[32];
void (*current_kernel)(void**);
void** current_arguments;
const char* failure;
std::minstd_rand dice;

// swapcontext makes a system call on every switch, so it only starts a fibre.
void pause(State state) {
    fibres[running].state = state;
    if (!_setjmp(fibres[running].context)) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        current_kernel(current_arguments);
        pause(done);
    }
}

dim3 place(unsigned number, dim3 in) { return {number % in.x, number / in.x % in.y, number / in.x / in.y}; }

void resume(unsigned thread) {
    Fibre& fibre = fibres[thread];
    threadIdx = place(running = thread, blockDim);
    if (_setjmp(scheduler)) return;
    if (fibre.stack) _longjmp(fibre.context, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fibre.stack = new char[stack_bytes], 0, stack_bytes};
    makecontext(&start, live, 0);
    setcontext(&start);
}

std::vector<unsigned> shuffled(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), dice);
    return order;
}

// Returns whether the warp waits at a barrier.
bool run_warp(unsigned warp, unsigned threads) {
    for (;;) {
        unsigned count[4] = {};
        for (unsigned thread = 32 * warp; thread < std::min(threads, 32 * warp + 32) && !failure; thread++) {
            if (fibres[thread].state != done) resume(thread);
            count[fibres[thread].state]++;
        }
        if (failure || !count[at_warp]) return count[at_block];
        if (count[at_warp] != 32) failure = "some lanes of a warp miss a shuffle or vote";
        std::memcpy(exchanged, brought, sizeof brought);
    }
}
}  // namespace

const Word* meet_warp(Word mine) {
    brought[running % 32] = mine;
    pause(at_warp);
    return exchanged;
}

void meet_block() { pause(at_block); }

void fault(const char* reason) {
    failure = reason;
    pause(done);
}

const char* run(void (*kernel)(void**), void** arguments, const dim3* geometry, unsigned shared_bytes) {
    gridDim = geometry[0], blockDim = geometry[1];
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z, threads = blockDim.x * blockDim.y * blockDim.z;
    if (!blocks || !threads || threads > max_threads || shared_bytes > max_shared_bytes)
        return "invalid launch geometry";
    current_kernel = kernel, current_arguments = arguments, failure = nullptr;
    for (unsigned block : shuffled(blocks)) {
        blockIdx = place(block, gridDim);
        std::memset(dynamic_shared, 0xff, shared_bytes + guard_bytes);  // NaN
        for (unsigned thread = 0; thread < threads; thread++) fibres[thread].state = ready;
        for (bool waiting = true; waiting && !failure;) {
            waiting = false;
            for (unsigned warp : shuffled((threads + 31) / 32)) waiting |= run_warp(warp, threads);
        }
        const unsigned char* guard = dynamic_shared + shared_bytes;
        if (std::count(guard, guard + guard_bytes, 0xff) != guard_bytes) failure = "write past shared memory";
        if (failure) break;
    }
    if (failure)  // fibres that stopped inside the kernel start afresh
        for (Fibre& fibre : fibres) delete[] fibre.stack, fibre.stack = nullptr;
    return failure;
}
}  // namespace emulation
