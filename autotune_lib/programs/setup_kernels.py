"""Launches the kernels in cuda/setup, which are not tuned. They take 32-bit sizes and then arrays."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

from autotune_lib import paths
from autotune_lib.gpu.compiler import PLAIN
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.specs.sources import SourceFile
from autotune_lib.specs.steps import Unit

THREADS = 256
C_TYPES = {"int32": "int", "int64": "long long", "float32": "float", "float64": "double"}


@cache
def setup_source(name: str, declarations: str) -> str:
    return f"{declarations}\n{SourceFile(f'{name}.cu', paths.KERNELS / 'setup' / name).inlined()}"


def setup_unit(name: str, declarations: str) -> Unit:
    return Unit(setup_source(name, declarations), name, PLAIN)


def setup_kernel(
    device: Device, name: str, blocks: int, sizes: int, arrays: int, declarations: str = ""
) -> Callable[..., None]:
    """Returns a launch function that takes `sizes` integers and `arrays` addresses. Call it inside `device.setup`."""
    return partial(stream_kernel(device, name, blocks, sizes, arrays, declarations), device.stream)


@lru_cache(maxsize=64)
def stream_kernel(
    device: Device, name: str, blocks: int, sizes: int, arrays: int, declarations: str
) -> Callable[..., None]:
    """Like `setup_kernel`, but the launch function takes a stream as its first argument."""
    function = device.compile(setup_source(name, declarations), name)
    return launcher(device, function, Geometry(blocks, THREADS), [], "I" * sizes + "Q" * arrays)
