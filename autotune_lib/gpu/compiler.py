"""Compiles CUDA sources with NVRTC, and keeps the binaries on disk.

CuPy's own compiler is of no use here: it always flushes subnormal floats to zero, so 1e30 * 1e-39 would give 0.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc

from autotune_lib import files
from autotune_lib.gpu.binary_cache import cached
from autotune_lib.gpu.driver import GpuError, checked

COMPILER_OPTIONS = ("--std=c++17",)
_FIRST_WITH_A_CACHE = (12, 9)


class Build(NamedTuple):
    """What a user's source needs beside its text."""

    # The C++ names of its kernels, and `&name` for a variable. If there are none, the kernel has C linkage.
    symbols: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    folders: tuple[Path, ...] = ()  # include folders, with the source's own folder first
    stamp: str = ""  # changes when the headers in `folders` do
    languages: tuple[str, ...] = ("c++",)  # the languages to try for a host kernel, as g++ names them


PLAIN = Build()


class Binary(NamedTuple):
    path: Path
    lowered: Mapping[str, str]  # the mangled name of each of the build's symbols


class CompileError(GpuError):
    """A kernel's source does not compile."""


@cache
def nvrtc_version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def target_for(capability: int) -> str:
    """Returns NVRTC's target, such as sm_90. A GPU newer than NVRTC gets PTX, which its driver translates."""
    known = checked(nvrtc.nvrtcGetSupportedArchs())
    return f"sm_{capability}" if capability in known else f"compute_{max(a for a in known if a < capability)}"


def compiled(
    source: str, name: str, target: str, includes: Sequence[Path] = (), build: Build = PLAIN
) -> tuple[bytes, list[bytes]]:
    """Returns the binary, and the mangled names of the build's symbols."""
    standard = () if any(word.lstrip("-").startswith("std=") for word in build.options) else COMPILER_OPTIONS
    # NVRTC's own cache gives one binary for a source with and without --use_fast_math.
    afresh = ("--no-cache",) * (nvrtc_version() >= _FIRST_WITH_A_CACHE)
    words = (*standard, *afresh, "--device-as-default-execution-space", f"--gpu-architecture={target}", *build.options)
    options = [os.fsencode(word) for word in (*words, *(f"-I{folder}" for folder in (*build.folders, *includes)))]
    # NVRTC first looks for headers in this file's folder.
    place = Path(*build.folders[:1], f"{name.partition('<')[0]}.cu")
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), os.fsencode(place), 0, [], []))
    try:
        symbols = [symbol.encode() for symbol in build.symbols]
        for symbol in symbols:
            checked(nvrtc.nvrtcAddNameExpression(program, symbol))
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"{name} does not compile: {log}")
        lowered = [checked(nvrtc.nvrtcGetLoweredName(program, symbol)) for symbol in symbols]
        return _output(program, "CUBIN" if target.startswith("sm_") else "PTX"), lowered
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: object, kind: str) -> bytes:
    buffer = bytearray(checked(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)))
    checked(getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer))
    return bytes(buffer)


def cached_binary(
    folder: Path, source: str, name: str, target: str, includes: Sequence[Path] = (), build: Build = PLAIN
) -> Binary:
    key = files.digest_of(
        repr((source, target, COMPILER_OPTIONS, nvrtc_version(), *map(str, includes), build)).encode()
    )
    made = cache(lambda: compiled(source, name, target, includes, build))
    path = cached(folder, key, ".cubin" if target.startswith("sm_") else ".ptx", lambda: made()[0])
    if not build.symbols:
        return Binary(path, {name: name})
    names = cached(folder, key, ".names", lambda: b" ".join(made()[1])).read_text("utf-8").split()
    return Binary(path, dict(zip(build.symbols, names, strict=True)))
