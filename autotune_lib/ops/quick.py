"""Binds an operation's most general kernel in a small part of the usual time: one launch makes its tasks."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from autotune_lib.gpu.bound import Launch
from autotune_lib.gpu.device import Device, Function
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Candidate
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.setup_kernels import setup_kernel
from autotune_lib.specs.facts import ARGUMENT_FACTS
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec import catalogue

QUICK_KERNELS = {"spmm": "spmm_rows", "sddmm": "sddmm_rows", "softmax": "softmax_rows", "attention": "attention_fused"}
LONGEST_ROW = 16384
_BLOCK_SIZE, _TEAM, _SHORT_ROW = 256, 8, 64  # a block has at least a team's groups
_TASK_INTEGERS = 4
# Parameters are the defaults for a sampled graph, so that one binary serves every matrix.
_USUAL = dict.fromkeys(FEATURE_NAMES, 1.0) | {"rows": 1e5, "cols": 1e5, "nnz": 1e6, "row_mean": 10, "row_max": 64}


class Tasks(NamedTuple):
    array: Array
    used: int  # the idle ones that follow fill any last block
    is_balanced: bool


def quick_tasks(resident: Resident) -> Tasks:
    """Call it inside `device.setup`."""
    device, rows = resident.device, resident.matrix.shape[0]
    room = resident.matrix.nnz // (_SHORT_ROW + 1) * _TEAM
    tasks, findings = device.empty(_TASK_INTEGERS * (room + rows + _BLOCK_SIZE), "int32"), device.xp.zeros(2, "int32")
    arrays = [resident.array("row_starts", ""), tasks[_TASK_INTEGERS * room :], findings]
    launch = setup_kernel(device, "quick_tasks", 2 * device.gpu.multiprocessors, 4, len(arrays))
    launch(rows, rows + _BLOCK_SIZE, _SHORT_ROW, _TEAM, *map(device.address, arrays))
    teams, longest = findings.tolist()
    return Tasks(tasks[_TASK_INTEGERS * (room - _TEAM * teams) :], _TEAM * teams + rows, longest <= LONGEST_ROW)


@dataclass(frozen=True)
class QuickKernel:
    space: Space
    candidate: Candidate
    function: Function
    buffers: tuple[str, ...]  # those of the matrix that it reads
    codes: str


@cache
def quick_kernel(device: Device, case: Case, is_permuted: bool) -> QuickKernel:
    spec = catalogue()[QUICK_KERNELS[case.op]]
    space = Space(spec, case.dtype, case.facts(_USUAL, device.gpu, is_permuted))
    configuration = space.default({"block_size": _BLOCK_SIZE})
    needed = {"row_starts": True, "columns": True, "values": case.has("weighted"), "order": is_permuted}
    return QuickKernel(
        space,
        Candidate(spec.name, configuration),
        device.compile(space.source(configuration), spec.name),
        tuple(name for name in spec.file.arguments if needed.get(name)),
        OPERATIONS[case.op].operand_codes(case),
    )


class QuickProgram:
    """`arrays` has the kernel's `buffers`. It needs no workspace."""

    reorder_us = 0.0

    def __init__(self, device: Device, kernel: QuickKernel, tasks: Tasks, arrays: dict[str, Array]) -> None:
        space, configuration, self.size_bytes = kernel.space, kernel.candidate.parameters, tasks.array.nbytes
        sizes = {"task_count": tasks.used, "task_blocks": -(-tasks.used * configuration["lanes"] // _BLOCK_SIZE)}
        numbers = sizes | {name: int(space.facts[name]) for name in ARGUMENT_FACTS}
        named = {name: np.int32(number) for name, number in numbers.items()} | arrays | {"tasks": tasks.array}
        leading = [named.get(name, np.uint64(0)) for name in space.spec.file.arguments]
        self._launch = launcher(device, kernel.function, space.geometry(configuration, sizes), leading, kernel.codes)

    def with_workspace(self) -> Launch:
        return self._launch
