"""Launches the kernels in cuda/setup, which are not tuned."""

from functools import cache

import numpy as np

from autotune_lib import paths
from autotune_lib.gpu.device import Device, Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.features import BUNDLE_ROWS, PANEL_ROWS, SKETCH_BITS
from autotune_lib.specs.spec import read_source

FOLDER = paths.KERNELS / "setup"
_THREADS, _BLOCKS_EACH = 256, 8


@cache
def setup_source(name: str) -> str:
    constants = f"bundle_rows = {BUNDLE_ROWS}, panel_rows = {PANEL_ROWS}, sketch_bits = {SKETCH_BITS}"
    return f"constexpr int {constants};\n{read_source(f'{name}.cu', FOLDER / name)}"


def run_setup(device: Device, name: str, items: int, sizes: list[int], arrays: list[Array | None]) -> None:
    """A kernel takes 32-bit sizes and then arrays, and loops over what its grid does not cover."""
    blocks = min(_BLOCKS_EACH * device.gpu.multiprocessors, items // _THREADS + 1)
    function, codes = device.compile(setup_source(name), name), "I" * len(sizes) + "Q" * len(arrays)
    launch = launcher(device, function, Geometry(blocks, _THREADS), device.stream, [], codes)
    launch(*sizes, *(0 if array is None else device.address(array) for array in arrays))


def kept_integers(device: Device, count: int) -> Array:
    return device.zeros(4 * count).view(np.int32)
