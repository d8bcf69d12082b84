"""The processor as a device, for kernels in C. It has the part of `Device` that tuning and binding use."""

import ctypes
import os
import platform
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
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
from autotune_lib.gpu.timing import InPlace

COMPILER_OPTIONS = ("-O3", "-march=native", "-fopenmp", "-fPIC", "-shared")
LANGUAGE_OPTIONS = {
    # C's abs() would cut off a fraction, where that of C++ does not.
    "c": ("-std=gnu17", "-fgnu89-inline", "-Werror=implicit-function-declaration", "-Werror=absolute-value"),
    "c++": ("-std=gnu++17", "-Drestrict=__restrict__", "-fpermissive"),  # these two are for code in the style of C
}
_OMP_PAUSE_HARD, _ENVIRONMENT_BYTES = 2, 128


class _Loop:
    """The host's substitute for a CUDA graph: it times `count` launches in a loop."""

    def __init__(self, launch: Callable[[int], None], count: int) -> None:
        self._launch, self._count = launch, count

    def time_us(self) -> float:
        self._launch(0)
        if isinstance(self._launch, InPlace):
            return statistics.fmean(self._restored_us(self._launch) for _ in range(self._count))
        started = time.perf_counter()
        for _ in range(self._count):
            self._launch(0)
        return (time.perf_counter() - started) * 1e6 / self._count

    @staticmethod
    def _restored_us(both: InPlace) -> float:
        both.restore(0)
        started = time.perf_counter()
        both.launch(0)
        return (time.perf_counter() - started) * 1e6


def _compiled(text: str, name: str, build: Build) -> bytes:
    """Compiles in the first of the build's languages that works. If none does, raises with the log of fewest errors."""
    logs = []
    with tempfile.TemporaryDirectory() as folder:  # g++ looks for the headers of its standard input there first
        for language in build.languages:
            command = ["g++", *COMPILER_OPTIONS, *LANGUAGE_OPTIONS[language], *(f"-I{each}" for each in build.folders)]
            command += ["-x", language, "-", "-x", "none", *build.options, "-o", "kernel.so"]
            result = subprocess.run(command, input=text, capture_output=True, text=True, check=False, cwd=folder)
            if not result.returncode:
                return (Path(folder) / "kernel.so").read_bytes()
            logs.append(result.stderr)
    raise CompileError(f"{name} does not compile: {min(reversed(logs), key=lambda log: log.count('error'))}")


def _loaded(path: Path) -> ctypes.CDLL:
    """Loads a shared library and then restores the floating-point environment.

    Otherwise a library that was linked with -Ofast would make this thread flush subnormal numbers for good.
    """
    mathematics, environment = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    mathematics.fegetenv(environment)
    try:
        library = ctypes.CDLL(str(path))
    finally:
        mathematics.fesetenv(environment)
    if pause := getattr(library, "omp_pause_resource_all", None):
        _pause_before_forks(ctypes.cast(pause, ctypes.c_void_p).value)
    return library


@cache
def _pause_before_forks(address: int) -> None:
    """Ends OpenMP's threads before each fork, or the child would wait for threads it lacks. They restart on demand."""
    pause = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(address)
    os.register_at_fork(before=partial(pause, _OMP_PAUSE_HARD))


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

    def wait_for(self, stream: int) -> None:
        pass

    def free_only_after(self, events: Any, default_stream: bool) -> None:
        pass

    def zeros(self, size_bytes: int) -> np.ndarray:
        return aligned_bytes(max(1, size_bytes))

    def address(self, array: np.ndarray) -> int:
        return array.ctypes.data

    def binary(self, source: str, name: str, build: Build) -> Path:
        """Returns the compiled library's path. The cache key includes the CPU model, because of -march=native."""
        key = digest_of(repr((source, self.gpu.model, COMPILER_OPTIONS, LANGUAGE_OPTIONS, build)).encode())
        return cached(paths.cache_folder() / "c", key, ".so", lambda: _compiled(source, name, build))

    def compile(self, source: str, name: str, build: Build) -> Callable[[bytes], None]:
        """Returns the C function `name`, which takes one pointer to arguments that `launcher.slots_of` has packed."""
        try:
            library = _loaded(self.binary(source, name, build))
        except OSError as error:
            if is_disk_full(error):
                raise
            raise CompileError(f"{name} does not link: {error}") from None
        return library[name]

    def graph_of(self, launch: Callable[[int], None], count: int, stream: int) -> _Loop:
        return _Loop(launch, count)


@cache
def open_host() -> Any:
    """Returns the `Host`, which takes the place of a `Device` for a spec in C."""
    return Host()
