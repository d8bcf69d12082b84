"""Times the CUDA that PPCG has written for a PolyBench kernel, without its allocations and copies."""

import ctypes
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from autotune_lib import paths
from autotune_lib.files import digest_of

_BEFORE = """#include <ctime>
static int repeats;
static double seconds[2];
static void note(double& time) {
    timespec now;
    cudaDeviceSynchronize(), clock_gettime(CLOCK_MONOTONIC, &now), time = now.tv_sec + now.tv_nsec * 1e-9;
}
"""
_ENTRY = """
struct Any {{
    void* address;
    template <typename T> operator T*() const {{ return (T*)address; }}
    operator int() const {{ return *(int*)address; }}
    operator double() const {{ return *(double*)address; }}
}};
extern "C" __attribute__((visibility("default"))) void entry(void** at, int count, double* times) {{
    repeats = count, {function}({arguments}), times[0] = seconds[0], times[1] = seconds[1];
}}
"""
_COPY_IN = re.compile(r".*cudaMemcpyHostToDevice.*\n")
_COPY_OUT = re.compile(r"^(\s*if \(.*\)\n)?.*cudaMemcpyDeviceToHost", re.MULTILINE)
_OPTIONS = (
    "-O2",
    "-w",
    "-shared",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-ffunction-sections",
    "-Xlinker=--gc-sections",
)
Run = Callable[[Mapping[str, np.ndarray], int], tuple[float, float]]


def built(
    folder: Path, original: Path, parameters: Sequence[str], options: Sequence[str], architecture: str
) -> Path | None:
    """A library in which the launches lie in a timed loop, or None if the folder has no output for the kernel."""
    if not (host := folder / f"{original.stem}_host.cu").exists():
        return None
    text, function = host.read_text(), f"kernel_{original.stem.replace('-', '_')}"
    start, end = [*_COPY_IN.finditer(text)][-1].end(), _COPY_OUT.search(text)
    assert end
    # The two places may lie in different blocks, so this cannot be a `for`.
    timed = f"note(seconds[0]);\nagain:;\n{text[start : end.start()]}if (--repeats) goto again;\nnote(seconds[1]);\n"
    arguments = ", ".join(f"Any{{at[{place}]}}" for place in range(len(parameters)))
    types = "".join(re.findall(r"^typedef .*;$", text, re.MULTILINE))  # which the kernels' header may need
    kernels = (folder / f"{original.stem}_kernel.cu").read_text()
    source = f"{_BEFORE}{types}\n{kernels}\n{text[:start]}{timed}{text[end.start() :]}" + _ENTRY.format(
        function=function, arguments=arguments
    )
    macros = [each for each in options if each.startswith("-D")]
    library = paths.cache_folder() / "ppcg" / f"{digest_of(repr((source, macros, architecture)).encode())}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        library.with_suffix(".cu").write_text(source)
        command = ["nvcc", f"-arch={architecture}", *_OPTIONS, *options, f"-I{folder}", f"-I{original.parent}"]
        subprocess.run([*command, library.with_suffix(".cu"), "-o", library], check=True)
    return library


def loaded(library: Path, parameters: Sequence[str]) -> Run:
    """A function of arrays on the host and a number of repeats, which gives their start and end by perf_counter."""
    entry = ctypes.CDLL(str(library)).entry

    def run(arrays: Mapping[str, np.ndarray], repeats: int) -> tuple[float, float]:
        times = (ctypes.c_double * 2)()
        entry((ctypes.c_void_p * len(parameters))(*(arrays[name].ctypes.data for name in parameters)), repeats, times)
        return times[0], times[1]

    return run
