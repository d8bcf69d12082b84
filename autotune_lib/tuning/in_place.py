"""Repeats a kernel that updates its operands in place, without letting their values decay or overflow."""

import numpy as np

from autotune_lib.gpu.arrays import HOST
from autotune_lib.gpu.timing import InPlace, Launch
from autotune_lib.ops.sample import Sample
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.setup_kernels import THREADS, stream_kernel

_PACK_BYTES, _BLOCKS_EACH = 16, 8


def repeatable(problem: Problem, sample: Sample, launch: Launch) -> Launch:
    """Adds a restore before each launch if the last one changed its inputs. A sparse operation needs none."""
    if problem.has_matrix or not (changed := sample.changed()):
        return launch
    device = problem.device
    if device.gpu.index == HOST:

        def restore(stream: int) -> None:
            for array, initial in changed:
                np.copyto(array, initial)

    else:
        packs = max(array.nbytes for array, _ in changed) // _PACK_BYTES
        blocks = min(packs // THREADS + 1, _BLOCKS_EACH * device.gpu.multiprocessors)
        copy = stream_kernel(device, "restore", blocks, 0, 3, "")

        def restore(stream: int) -> None:
            for array, initial in changed:
                copy(stream, array.nbytes, device.address(array), device.address(initial))

    return InPlace(restore, launch)
