"""The generated host function, on a runtime whose launches do nothing and whose copies say how far they reach."""

import subprocess
from pathlib import Path

import pytest

pytest.importorskip("islpy")

RUNTIME = r"""
#include <cstdio>
#include <cstdlib>
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define NOTHING(name) template <typename... Any> int name(Any...) { return 0; }
struct dim3 { unsigned x; dim3(unsigned x = 0) : x(x) {} } threadIdx, blockIdx;
struct cudaPointerAttributes { int type = 0; };
struct cudaFuncAttributes { int ptxVersion; };
struct cudaLaunchAttribute { int id; struct { int programmaticStreamSerializationAllowed; } val; };
struct cudaLaunchConfig_t { dim3 grid, block; size_t bytes; int stream; cudaLaunchAttribute* attributes; bool count; };
using cudaError_t = int;
using cudaDeviceAttr = int;
enum { cudaSuccess, cudaMemcpyDefault, cudaMemoryTypeDevice, cudaFuncAttributeMaxDynamicSharedMemorySize,
       cudaLaunchAttributeProgrammaticStreamSerialization };
NOTHING(cudaGetDevice) NOTHING(cudaDeviceGetAttribute) NOTHING(cudaMemset) NOTHING(cudaFree) NOTHING(__uint_as_float)
NOTHING(cudaPointerGetAttributes) NOTHING(cudaFuncSetAttribute) NOTHING(cudaFuncGetAttributes)
NOTHING(cudaLaunchKernelEx) NOTHING(cudaStreamSynchronize)
const char* cudaGetErrorString(int) { return ""; }
template <typename T> int cudaMalloc(T** memory, size_t bytes) { return !(*memory = (T*)malloc(bytes)); }
double all[100];
int cudaMemcpy2D(void* to, size_t pitch, const void*, size_t, size_t bytes, size_t rows, int) {
    if (to >= all && to < all + 100) printf("%d ", int((double*)to - all + ((rows - 1) * pitch + bytes) / 8));
    return 0;
}
int cudaMemcpy(void* to, const void* from, size_t bytes, int) { return cudaMemcpy2D(to, 0, from, 0, bytes, 1, 0); }
#include "out/nest_host.cu"
"""
EACH = "for (int i = 0; i < n; i++)"


@pytest.mark.parametrize(
    ("function", "call", "end"),
    [
        ("int n, double* x, double* d) { for (int i = 1; i < n; i++) d[i - 1] = x[i]; }", "9, all + 8, all", 8),
        (f"int n, double* a) {{ {EACH} a[i * (n + 1)] = 1; }}", "4, all", 16),
        (f"int n, int m, double* a) {{ {EACH} for (int j = 0; j < n; j++) a[i * m + j] *= 2; }}", "2, 4, all + 10", 16),
        (f"int n, double a[9][9]) {{ {EACH} for (int j = 0; j < n; j++) a[i][j] *= 2; }}", "3, all", 21),
    ],
)
def test_it_copies_no_further_than_the_c_goes(autotune, function, call, end):
    Path("nest.c").write_text(f"void f({function}")
    autotune("generate", "nest.c", "-o", "out")
    Path("main.cpp").write_text(f"{RUNTIME}int main() {{ f({call}); }}")
    subprocess.run(["g++", "-std=c++17", "-w", "main.cpp", "-o", "program"], check=True)
    assert subprocess.check_output(["./program"]).split() == [b"%d" % end]
