"""The form of a shipped kernel that leaves at once if a flag on the device is set.

Starting a large grid takes tens of microseconds, even if every block leaves. So this form has only a few blocks,
which loop over those of the original grid.
"""

import re
from dataclasses import replace

from autotune_lib.gpu.driver import Gpu
from autotune_lib.gpu.kernel import Geometry

_BLOCKS_EACH = 4
_KERNEL = re.compile(r'extern "C" __global__ void (__launch_bounds__\([^)]*\))\s+(\w+)\(([^)]*)\)')
_PRELUDE = """struct BlockIndex { unsigned x; };
__shared__ BlockIndex present_block;
__device__ __forceinline__ unsigned first_block() { return blockIdx.x; }
#define blockIdx present_block
"""
_LOOP = """
extern "C" __global__ void {bounds} {name}({parameters}) {{
    if (*flag) return;
    for (unsigned block = first_block(); block < all_blocks; block += gridDim.x) {{
        __syncthreads();
        if (!threadIdx.x) present_block.x = block;
        __syncthreads();
        run_block({arguments});
    }}
}}
"""


def leaving_source(source: str, place: int) -> str:
    """Adds the number of blocks and the flag's address to the kernel's parameters, at `place`."""
    (kernel,) = _KERNEL.finditer(source)
    bounds, name, own = kernel.groups()
    declared = own.split(",")
    parameters = ",".join([*declared[:place], "unsigned all_blocks", "const int* flag", *declared[place:]])
    arguments = ", ".join(each.split()[-1] for each in declared)
    body = source.replace(kernel[0], f"__device__ __forceinline__ void run_block({own})")
    return _PRELUDE + body + _LOOP.format(bounds=bounds, name=name, parameters=parameters, arguments=arguments)


def leaving_geometry(geometry: Geometry, gpu: Gpu) -> Geometry:
    return replace(geometry, blocks=min(geometry.grid[0], _BLOCKS_EACH * gpu.multiprocessors))
