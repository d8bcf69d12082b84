"""Binds an operation's most general kernel to the CSR arrays as they are, with no survey, estimate or format."""

from functools import cache
from typing import NamedTuple

import numpy as np

from autotune_lib.binding.bound import Bound
from autotune_lib.binding.candidate import Candidate
from autotune_lib.binding.problem import Problem
from autotune_lib.binding.resident import Resident
from autotune_lib.binding.setup_kernels import setup_kernel
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.plain import CSR_BUFFERS
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops.case import Case
from autotune_lib.specs.registry import specs_for
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec

LONGEST_ROW = 16384
_BLOCK_SIZE, _TEAM, _SHORT_ROW = 256, 8, 64  # a block has at least a team's groups
_TASK_INTEGERS = 4
_HUB_OVER_MEAN = 512  # beyond this a row would outlast all the others, so each gets more lanes
# Those of a sampled graph, so that few binaries serve every matrix. With so many columns, indices keep their 32 bits.
_USUAL = dict.fromkeys(FEATURE_NAMES, 1.0) | {"rows": 1e5, "cols": 1e5, "nnz": 1e6, "row_mean": 10, "row_max": 64}


class QuickTasks(NamedTuple):
    """A task for each short row, and a team of them for each other."""

    array: Array
    used: int  # the idle ones that follow fill any last block
    longest_row: int  # 0 if all are short


def quick_tasks(resident: Resident) -> QuickTasks:
    """One launch. Call it inside `device.setup`."""
    device, rows = resident.device, resident.matrix.shape[0]
    room = resident.matrix.nnz // (_SHORT_ROW + 1) * _TEAM
    tasks, findings = device.empty(_TASK_INTEGERS * (room + rows + _BLOCK_SIZE), "int32"), device.xp.zeros(2, "int32")
    arrays = [resident.array("row_starts", ""), tasks[_TASK_INTEGERS * room :], findings]
    launch = setup_kernel(device, "quick_tasks", 2 * device.gpu.multiprocessors, 4, len(arrays))
    launch(rows, rows + _BLOCK_SIZE, _SHORT_ROW, _TEAM, *map(device.address, arrays))
    teams, longest = findings.tolist()
    return QuickTasks(tasks[_TASK_INTEGERS * (room - _TEAM * teams) :], _TEAM * teams + rows, longest)


@cache
def _configuration(spec: Spec, case: Case, gpu: Gpu, row_mean: int) -> Configuration | None:
    space = Space(spec, case.dtype, case.facts(_USUAL | {"row_mean": row_mean}, gpu))
    return configuration if space.is_legal(configuration := space.default({"block_size": _BLOCK_SIZE})) else None


def bind_general(resident: Resident, case: Case, tasks: QuickTasks) -> tuple[Candidate, Bound] | None:
    """None if a row is too long for that, or if the kernel cannot do it. Call it inside `device.setup`."""
    spec = max(specs_for(case.op, case.dtype), key=lambda each: each.generality)
    storage, (rows, _) = FORMATS[spec.file.format.name], resident.matrix.shape
    if tasks.longest_row > LONGEST_ROW or not storage.is_optional:
        return None
    # Tasks balance the rows. A kernel without them needs its lanes fitted to the rows' lengths.
    row_mean = max(1, resident.matrix.nnz // rows, tasks.longest_row // _HUB_OVER_MEAN)
    row_mean = int(_USUAL["row_mean"]) if "tasks" in storage.buffers else min(row_mean, LONGEST_ROW)
    if not (configuration := _configuration(spec, case, resident.device.gpu, row_mean)):
        return None
    task_blocks = -(-tasks.used * configuration.get("lanes", 1) // _BLOCK_SIZE)
    sizes = {"rows": rows, "long_row": LONGEST_ROW, "task_count": tasks.used, "task_blocks": task_blocks}
    arrays = {name: np.uint64(0) for name in storage.buffers if name not in CSR_BUFFERS}
    arrays |= {"tasks": tasks.array} if "tasks" in arrays else {}
    stored = Stored(arrays, {name: sizes.get(name, 0) for name in storage.sizes})
    try:
        program = Problem.of_matrix(resident, _USUAL, case).kernel_program(spec, configuration, stored)
    except Unsuitable:
        return None
    return Candidate(spec.name, dict(configuration)), Bound(resident.device, program)
