// The part of CUDA C++ that the kernels use, for g++. fibres.cpp runs the threads.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

struct dim3 { unsigned x, y, z; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
using Word = unsigned long long;
extern unsigned char dynamic_shared[];

// Waits for the whole warp, and returns the word that each lane brought.
const Word* meet_warp(Word mine);
void meet_block();
void fault(const char* reason);
const char* run(void (*kernel)(void**), void** arguments, const dim3* geometry, unsigned shared_bytes);

template <typename To, typename From> To bits(From value) {
    To result{};
    __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

template <typename T> T from_lane(unsigned mask, T value, int lane) {
    if (mask != 0xffffffffu) fault("only whole-warp masks are emulated");
    return bits<T>(meet_warp(bits<Word>(value))[lane % 32]);
}

template <typename T> T load(const T* address) {
    if (Word(address) % alignof(T)) fault("misaligned load");
    return *address;
}

template <Word... index> struct Indices {};
template <typename... Arguments, Word... index>
void call(void (*kernel)(Arguments...), void** arguments, Indices<index...>) {
    kernel(*static_cast<Arguments*>(arguments[index])...);
}
template <typename... Arguments> void call(void (*kernel)(Arguments...), void** arguments) {
    call(kernel, arguments, Indices<__integer_pack(sizeof...(Arguments))...>{});
}
}  // namespace emulation

inline void __syncthreads() { emulation::meet_block(); }
inline void __syncwarp() { emulation::meet_warp(0); }
#define assert(holds) ((holds) ? void() : emulation::fault("device-side assert"))
inline void __trap() { emulation::fault("trap"); }

template <typename T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    return emulation::from_lane(mask, value, threadIdx.x / width * width + lane % width);
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return emulation::from_lane(mask, value, threadIdx.x ^ distance);
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, int distance) {
    const int lane = threadIdx.x % 32;
    return emulation::from_lane(mask, value, lane >= distance ? lane - distance : lane);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, int distance) {
    const int lane = threadIdx.x % 32;
    return emulation::from_lane(mask, value, lane + distance < 32 ? lane + distance : lane);
}
inline int __reduce_max_sync(unsigned, int value) {
    const emulation::Word* values = emulation::meet_warp(value);
    for (int lane = 0; lane < 32; lane++) value = int(values[lane]) > value ? values[lane] : value;
    return value;
}
inline unsigned __ballot_sync(unsigned, int vote) {
    const emulation::Word* votes = emulation::meet_warp(vote != 0);
    unsigned result = 0;
    for (int lane = 0; lane < 32; lane++) result |= votes[lane] << lane;
    return result;
}

inline unsigned atomicInc(unsigned* address, unsigned limit) {
    const unsigned old = *address;
    *address = old >= limit ? 0 : old + 1;
    return old;
}

template <typename T> T exchange(T* address, T value) {
    T old;
    __atomic_exchange(address, &value, &old, __ATOMIC_RELAXED);
    return old;
}
template <typename T> T atomicOr(T* address, T value) { return exchange(address, *address | value); }
template <typename T> T atomicAdd(T* address, T value) { return exchange(address, *address + value); }
template <typename T> T atomicCAS(T* address, T expected, T value) { return exchange(address, *address == expected ? value : *address); }
template <typename T> T atomicMax(T* address, T value) { return exchange(address, *address > value ? *address : value); }

inline unsigned release_increment(unsigned* address, unsigned limit) { return atomicInc(address, limit); }
inline emulation::Word ordered_add(emulation::Word* address, emulation::Word amount) { return atomicAdd(address, amount); }
inline emulation::Word ordered_load(const emulation::Word* address) { return *address; }
inline void __threadfence() {}
inline void finish_copies() {}
inline void begin_copy(uint4* shared, const uint4* global) { *shared = emulation::load(global); }

template <typename T> void __stcs(T* address, T value) {
    if (emulation::Word(address) % alignof(T)) emulation::fault("misaligned store");
    *address = value;
}
template <typename T> T __ldcg(const T* address) { return emulation::load(address); }
template <typename T> T __ldg(const T* address) { return emulation::load(address); }
template <typename T> T __ldcs(const T* address) { return emulation::load(address); }
template <typename T> T __ldcv(const T* address) { return emulation::load(address); }

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned result = 0;
    for (int byte = 0; byte < 4; byte++)
        result |= ((emulation::Word(high) << 32 | low) >> (selector >> 4 * byte & 7) * 8 & 0xff) << 8 * byte;
    return result;
}
inline int __clz(unsigned value) { return value ? __builtin_clz(value) : 32; }
inline long long __double_as_longlong(double value) { return emulation::bits<long long>(value); }
inline double __longlong_as_double(long long value) { return emulation::bits<double>(value); }
inline unsigned __float_as_uint(float value) { return emulation::bits<unsigned>(value); }
inline float __uint_as_float(unsigned value) { return emulation::bits<float>(value); }

template <typename T> T abs(T a) { return a < 0 ? -a : a; }
template <typename T> T fmax(T a, T b) { return __builtin_fmax(a, b); }
inline float power_of_two(float exponent) { return exponent < -126 ? 0 : __builtin_exp2f(exponent); }
inline float reciprocal(float total) { return 1 / total; }
#define __expf __builtin_expf
#define exp __builtin_exp
#define ldexp __builtin_ldexp
#define ilogb __builtin_ilogb
#define sqrt __builtin_sqrt
#define fabs __builtin_fabs
#define hypot __builtin_hypot
#define cbrt __builtin_cbrt
#define exp2 __builtin_exp2
#define expm1 __builtin_expm1
#define log __builtin_log
#define log2 __builtin_log2
#define log10 __builtin_log10
#define log1p __builtin_log1p
#define sin __builtin_sin
#define cos __builtin_cos
#define tan __builtin_tan
#define asin __builtin_asin
#define acos __builtin_acos
#define atan __builtin_atan
#define atan2 __builtin_atan2
#define sinh __builtin_sinh
#define cosh __builtin_cosh
#define tanh __builtin_tanh
#define erf __builtin_erf
#define erfc __builtin_erfc
#define floor __builtin_floor
#define ceil __builtin_ceil
#define round __builtin_round
#define trunc __builtin_trunc
#define rint __builtin_rint
#define pow __builtin_pow
#define fmod __builtin_fmod
#define fmin __builtin_fmin
#define copysign __builtin_copysign
#define fma __builtin_fma
#define isfinite __builtin_isfinite

inline float half_to_float(unsigned pair, bool upper) { return emulation::bits<_Float16>(pair >> 16 * upper); }
inline unsigned short float_to_half(float value) { return emulation::bits<unsigned short>(_Float16(value)); }
inline unsigned short float_to_bfloat(float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <bool to_half> unsigned rounded_pair(float low, float high) {
    const auto rounded = to_half ? float_to_half : float_to_bfloat;
    return rounded(low) | unsigned(rounded(high)) << 16;
}

template <bool transposed> void load_matrices(unsigned (&words)[4], const char* row) {
    if (emulation::Word(row) % 16) emulation::fault("misaligned row of a matrix");
    const auto rows = (const unsigned short* const*)emulation::meet_warp(emulation::Word(row));
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int m = 0; m < 4; m++) {
        const auto item = [&](int i) -> unsigned { return transposed ? rows[8 * m + i][g] : rows[8 * m + g][i]; };
        words[m] = item(2 * t) | item(2 * t + 1) << 16;
    }
}

inline unsigned round_to_tf32(unsigned word) { return (word & 0x7fffffff) > 0x7f800000 ? 0x7fffe000 : word + 0x1000 & ~0x1fffu; }

namespace emulation {
// mma.sync with the fragments of PTX's m16n8k16 for halves, and of its m16n8k8 for TF32.
template <int per_word, typename Item> void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, Item item) {
    unsigned words[6][32];
    const Word mine[] = {Word(a[1]) << 32 | a[0], Word(a[3]) << 32 | a[2], Word(b1) << 32 | b0};
    for (int n = 0; n < 3; n++) {
        const Word* all = meet_warp(mine[n]);
        for (int lane = 0; lane < 32; lane++) words[2 * n][lane] = all[lane], words[2 * n + 1][lane] = all[lane] >> 32;
    }
    for (int i = 0; i < 4; i++) {
        const int row = threadIdx.x % 32 / 4 + 8 * (i / 2), column = threadIdx.x % 4 * 2 + i % 2;
        for (int k = 0; k < 8 * per_word; k++) {
            const int later = k / per_word / 4, member = k / per_word % 4;
            c[i] += item(words[2 * later + row / 8][row % 8 * 4 + member], k % per_word) *
                    item(words[4 + later][column * 4 + member], k % per_word);
        }
    }
}
}  // namespace emulation

inline void mma_double(double (&c)[4], double upper, double lower, double right) {
    double brought[3][32];
    const double mine[] = {upper, lower, right};
    for (int n = 0; n < 3; n++) __builtin_memcpy(brought[n], emulation::meet_warp(emulation::bits<emulation::Word>(mine[n])), 256);
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 4; k++) c[i] += brought[i / 2][threadIdx.x % 32 / 4 * 4 + k] * brought[2][(threadIdx.x % 4 * 2 + i % 2) * 4 + k];
}
inline void mma_half(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulation::mma<2>(c, a, b0, b1, half_to_float);
}
inline void mma_bfloat(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulation::mma<2>(c, a, b0, b1, [](unsigned pair, int upper) { return __uint_as_float(pair >> 16 * upper << 16); });
}
inline void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulation::mma<1>(c, a, b0, b1, [](unsigned word, int) { return __uint_as_float(word & ~0x1fffu); });
}
