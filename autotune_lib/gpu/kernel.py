"""What a launch is made of: a loaded kernel, and the sizes of its grid, its blocks and their shared memory."""

import ctypes
import math
import os
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu import compiler
from autotune_lib.gpu.context import at_end_of
from autotune_lib.gpu.driver import Gpu, checked

MAX_GRID, MAX_THREADS = (2**31 - 1, 65535, 65535), 1024
# A CUlaunchAttribute of 72 bytes, which allows programmatic stream serialisation.
_OVERLAPPING = (ctypes.c_uint64 * 9)(6, 1)


@dataclass(frozen=True)
class Geometry:
    blocks: int | tuple[int, ...]
    threads: int | tuple[int, ...]
    shared_bytes: int = 0

    @property
    def grid(self) -> tuple[int, ...]:
        return _three(self.blocks)

    @property
    def block(self) -> tuple[int, ...]:
        return _three(self.threads)

    def fits(self, gpu: Gpu) -> bool:
        within = all(0 < count <= most for count, most in zip(self.grid, MAX_GRID, strict=True))
        return within and math.prod(self.block) <= MAX_THREADS and self.shared_bytes <= gpu.max_shared_bytes


def _three(counts: int | tuple[int, ...]) -> tuple[int, ...]:
    return (counts, 1, 1) if isinstance(counts, int) else (*counts, 1, 1, 1)[:3]


@dataclass(frozen=True)
class Function:
    handle: Any
    kernel: Any = None  # what keeps its module loaded: CuPy's kernel, or an `OwnModule`
    binary: Any = None  # a `compiler.Binary`
    overlaps: bool = False  # the kernel itself waits for the previous launch, so the two may overlap


class OwnModule:
    """A binary loaded once more, so that no other launch shares its constant memory and global variables.

    The module is never unloaded, because unloading synchronises the device. When this object is dropped, the module's
    handle is appended to `idle` for reuse.
    """

    def __init__(self, binary: compiler.Binary, idle: list[Any], handle: Any = None) -> None:
        self._lowered = binary.lowered
        self._handle = checked(driver.cuModuleLoad(os.fsencode(binary.path))) if handle is None else handle
        at_end_of(self, idle.append, self._handle)

    def function(self, kernel: str) -> Function:
        return Function(checked(driver.cuModuleGetFunction(self._handle, self._lowered[kernel].encode())), self)

    def address(self, variable: str) -> int:
        failure, address, _ = driver.cuModuleGetGlobal(self._handle, self._lowered[f"&{variable}"].encode())
        return int(checked((failure, address)))


class _LaunchConfig(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


def launch_config(function: Function, geometry: Geometry) -> _LaunchConfig:
    config = _LaunchConfig(geometry.grid, geometry.block, geometry.shared_bytes)
    if function.overlaps:
        config.attributes, config.attribute_count = ctypes.addressof(_OVERLAPPING), 1
    return config
