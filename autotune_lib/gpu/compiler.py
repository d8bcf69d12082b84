"""Compiles CUDA sources with NVRTC, and keeps the binaries on disk.

CuPy's own compiler is of no use here: it always flushes subnormal floats to zero, so 1e30 * 1e-39 would give 0.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cuda.bindings import nvrtc

from autotune_lib import files
from autotune_lib.gpu.driver import GpuError, checked

COMPILER_OPTIONS = ("--std=c++17",)


class CompileError(GpuError):
    """A kernel's source does not compile."""


@cache
def nvrtc_version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def target_for(capability: int) -> str:
    """Machine code, such as sm_90. A GPU that is newer than NVRTC gets PTX, which its driver translates."""
    known = checked(nvrtc.nvrtcGetSupportedArchs())
    return f"sm_{capability}" if capability in known else f"compute_{max(a for a in known if a < capability)}"


def compiled(source: str, name: str, target: str, includes: Sequence[Path] = ()) -> bytes:
    words = (*COMPILER_OPTIONS, "--device-as-default-execution-space", f"--gpu-architecture={target}")
    options = [word.encode() for word in (*words, *(f"-I{folder}" for folder in includes))]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"{name} does not compile: {log}")
        return _output(program, "CUBIN" if target.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: object, kind: str) -> bytes:
    buffer = bytearray(checked(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)))
    checked(getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer))
    return bytes(buffer)


def cached_binary(folder: Path, source: str, name: str, target: str, includes: Sequence[Path] = ()) -> Path:
    key = files.digest_of(repr((source, target, COMPILER_OPTIONS, nvrtc_version(), *map(str, includes))).encode())
    suffix = ".cubin" if target.startswith("sm_") else ".ptx"
    return files.cached_binary(folder / key[:2], key, suffix, lambda: compiled(source, name, target, includes))
