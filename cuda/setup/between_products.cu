// What an operator does to its vectors between its sparse products. solvers/steps.py says what each step computes.
// `systems` vectors lie side by side. `scales` and `exponents` may be null, and a vector whose factor is 0 is not read.
//
// `exponents` has two numbers for each system. `measure` raises the first from 0, `enter` copies it to the second, and
// `leave` takes that and clears the first.
#include "warp.cuh"

enum Stage { measure, enter, leave, dense };
constexpr int bias = 1023;

extern "C" __global__ void between_products(int stage, int rows, int systems, const double* scales, int* exponents,
                                            const source_t* x, target_t* y, double factor, const target_t* first,
                                            double of_first, const target_t* second, double of_second) {
    const long long size = (long long)rows * systems, thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long threads = (long long)gridDim.x * blockDim.x;
    const int system = threadIdx.x % systems, lane = threadIdx.x % warp_size, shift = 31 - __clz(systems);
    if (stage == dense) {  // `scales` is the matrix, and a warp takes each result
        for (int place = thread / warp_size; place < size; place += threads / warp_size) {
            double sum = 0;
            for (int column = lane; column < rows; column += warp_size)
                sum += scales[(place >> shift) * rows + column] * x[column * systems + place % systems];
            if (sum = group_sum<warp_size>(sum); !lane) y[place] = sum;
        }
    } else if (stage == measure) {
        int most = 0;
#pragma unroll 4
        for (long long place = thread; place < size; place += threads)
            most = max(most, int(__double_as_longlong(scales[place >> shift] * x[place]) >> 52 & 2047));
        for (int distance = warp_size / 2; distance >= systems; distance /= 2)
            most = max(most, __shfl_xor_sync(whole_warp, most, distance));
        if (lane < systems && most > __ldcg(exponents + system)) atomicMax(exponents + system, most);
    } else {
        double unit = 1;
        if (exponents) {
            const int exponent = min(max(exponents[system + (stage == leave) * systems], 23), 2023);
            unit = ldexp(1.0, stage == leave ? exponent - bias : bias - exponent);
            if (thread < systems) exponents[system + (stage == enter) * systems] = stage == enter ? exponent : 0;
        }
#pragma unroll 4
        for (long long place = thread; place < size; place += threads)
            y[place] = (scales ? scales[place >> shift] : 1) * x[place] * unit * factor +
                       (of_first ? of_first * first[place] : 0) + (of_second ? of_second * second[place] : 0);
    }
}
