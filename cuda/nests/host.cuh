// What a generated host function needs: a copy of each array on the GPU, and launches whose errors end the program.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "numbers.cuh"

namespace nest {
inline void require(bool holds, const char* otherwise) {
    if (!holds) std::fprintf(stderr, "%s\n", otherwise), std::abort();
}

inline void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

inline int64 attribute(cudaDeviceAttr name) {
    int device, value;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&value, name, device));
    return value;
}

struct Workspace {
    void* memory = nullptr;
    explicit Workspace(int64 size_bytes) {
        check(cudaMalloc(&memory, most(size_bytes, 1)));
        check(cudaMemset(memory, 0, most(size_bytes, 1)));
    }
    Workspace(const Workspace&) = delete;
    ~Workspace() { cudaFree(memory); }
    template <typename T> operator T*() const { return (T*)memory; }
};

// The caller's array, on the host or on the GPU. The kernels use its first `sides` of the `declared` lengths, packed.
// The caller's memory may end right after the `last` element that they touch.
template <typename T>
class Array {
    T *given, *packed;
    std::vector<int64> sides, declared;
    int64 reach = 0;
    bool is_written;

    static void move(T* theirs, int64 pitch, T* ours, int64 width, int64 rows, bool is_back) {
        const size_t their_step = pitch * sizeof(T), bytes = width * sizeof(T);
        if (rows == 1) check(cudaMemcpy(is_back ? theirs : ours, is_back ? ours : theirs, bytes, cudaMemcpyDefault));
        else if (is_back) check(cudaMemcpy2D(theirs, their_step, ours, bytes, bytes, rows, cudaMemcpyDefault));
        else check(cudaMemcpy2D(ours, bytes, theirs, their_step, bytes, rows, cudaMemcpyDefault));
    }

    void copy(size_t dim, T* theirs, T* ours, bool is_back) {
        int64 their_step = 1, our_step = 1;
        for (size_t inner = dim + 1; inner < sides.size(); inner++) their_step *= declared[inner], our_step *= sides[inner];
        const int64 left = given + reach - theirs, rows = least(sides[dim], ceil_div(left, their_step));
        if (their_step == our_step) move(theirs, 0, ours, least(left, rows * our_step), 1, is_back);
        else if (dim + 2 == sides.size()) move(theirs, their_step, ours, our_step, rows, is_back);
        else for (int64 at = 0; at < rows; at++) copy(dim + 1, theirs + at * their_step, ours + at * our_step, is_back);
    }

  public:
    using Sides = std::vector<int64>;

    Array(const T* array, Sides used, Sides lengths, Sides last, bool is_used, bool writes)
        : given((T*)array), packed(given), sides(used), declared(lengths), is_written(writes) {
        if (!is_used) return;
        int64 count = 1;
        for (size_t dim = 0; dim < sides.size(); dim++) {
            require(sides[dim] <= declared[dim], "the sizes are larger than an array's declared side");
            count *= sides[dim], reach = reach * declared[dim] + last[dim];
        }
        reach++;
        cudaPointerAttributes where;
        check(cudaPointerGetAttributes(&where, given));
        if (where.type == cudaMemoryTypeDevice && sides == declared) return;
        check(cudaMalloc(&packed, count * sizeof(T)));
        copy(0, given, packed, false);
    }
    Array(const Array&) = delete;

    ~Array() {
        if (packed == given) return;
        if (is_written) copy(0, given, packed, true);
        check(cudaFree(packed));
    }

    operator T*() const { return packed; }
    const char* begin() const { return (const char*)given; }
    const char* end() const { return (const char*)(given + reach); }
    template <typename Other> bool is_apart_from(const Other& other) const {
        return begin() == end() || other.begin() == other.end() || end() <= other.begin() || other.end() <= begin();
    }
};

// With `overlaps`, the launch may begin while the one before it still runs.
template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), int64 blocks, int threads, int shared_bytes, bool overlaps, const Arguments&... arguments) {
    if (shared_bytes > 48 * 1024) check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaFuncAttributes compiled{};
    if (overlaps) check(cudaFuncGetAttributes(&compiled, kernel));
    const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), size_t(shared_bytes), 0, &early, compiled.ptxVersion >= 90};
    check(cudaLaunchKernelEx(&config, kernel, Parameters(arguments)...));
}
}  // namespace nest
