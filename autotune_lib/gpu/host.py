"""The processor as a device, for kernels in C. It has the part of `Device` that tuning and binding use."""

import ctypes
import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from autotune_lib import paths
from autotune_lib.files import digest_of, is_disk_full
from autotune_lib.gpu.aligned import aligned_bytes
from autotune_lib.gpu.arrays import HOST
from autotune_lib.gpu.binary_cache import cached
from autotune_lib.gpu.compiler import Build, CompileError
from autotune_lib.gpu.driver import Gpu

# The last two let g++ take C's `restrict` and unconverted pointers.
COMPILER_OPTIONS = ("-std=gnu++17", "-O3", "-march=native", "-fopenmp", "-Drestrict=__restrict__", "-fpermissive")


class _Loop:
    """Stands for a graph of launches."""

    def __init__(self, launch: Callable[[int], None], count: int) -> None:
        self._launch, self._count = launch, count

    def time_us(self) -> float:
        self._launch(0)
        started = time.perf_counter()
        for _ in range(self._count):
            self._launch(0)
        return (time.perf_counter() - started) * 1e6 / self._count


_ENTRY = 'extern "C" void autotune_entry_{place}(const char* slots) {{ autotune_call({kernel}, slots); }}'


def _compiled(text: str, name: str, build: Build) -> bytes:
    """In an empty folder, which is where g++ looks for the headers of its standard input first."""
    with tempfile.TemporaryDirectory() as folder:
        includes = (f"-I{each}" for each in build.folders)
        command = ["g++", *COMPILER_OPTIONS, "-fPIC", "-shared", *includes]
        command += ["-x", "c++", "-", "-x", "none", *build.options, "-o", "kernel.so"]
        result = subprocess.run(command, input=text, capture_output=True, text=True, check=False, cwd=folder)
        if result.returncode:
            raise CompileError(f"{name} does not compile: {result.stderr}")
        return (Path(folder) / "kernel.so").read_bytes()


class Host:
    xp, stream, lasting_streams = np, 0, (0,)

    def __init__(self) -> None:
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        self.gpu = Gpu(HOST, f"CPU {named[1] if named else platform.machine()}", "host", os.cpu_count() or 1, 0)

    def versions(self) -> dict[str, str]:
        return {"g++": subprocess.check_output(["g++", "-dumpfullversion"], text=True).strip()}

    def setup(self) -> AbstractContextManager[None]:
        return nullcontext()

    def synchronize(self) -> None:
        pass

    def free_only_after(self, marks: Any, default_stream: bool) -> None:
        pass

    def zeros(self, size_bytes: int) -> np.ndarray:
        return aligned_bytes(max(1, size_bytes))

    def address(self, array: np.ndarray) -> int:
        return array.ctypes.data

    def binary(self, source: str, name: str, build: Build) -> Path:
        """It suits only this processor, whose name is therefore part of its own."""
        entries = (_ENTRY.format(place=place, kernel=kernel) for place, kernel in enumerate(build.symbols))
        text = "\n".join([(paths.KERNELS / "binding" / "call.cuh").read_text("utf-8"), source, *entries])
        key = digest_of(repr((text, self.gpu.model, COMPILER_OPTIONS, build)).encode())
        return cached(paths.cache_folder() / "c", key, ".so", lambda: _compiled(text, name, build))

    def compile(self, source: str, name: str, build: Build) -> Callable[[bytes], None]:
        """A function of its arguments' bytes, as `launcher.slots_of` packs them."""
        try:
            library = ctypes.CDLL(str(self.binary(source, name, build)))
        except OSError as error:
            if is_disk_full(error):
                raise
            raise CompileError(f"{name} does not link: {error}") from None
        return library[f"autotune_entry_{build.symbols.index(name)}"]

    def graph_of(self, launch: Callable[[int], None], count: int, stream: int) -> _Loop:
        return _Loop(launch, count)


@cache
def open_host() -> Any:
    """It goes wherever a `Device` does, for a spec in C."""
    return Host()
