"""The formats that only add a list of work to the CSR arrays, each from a launch or two. Use them in `device.setup`.

They are less evenly balanced than those that `matrix.formats` builds, which takes many array operations.
"""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from autotune_lib.matrix.formats.plain import CSR
from autotune_lib.matrix.formats.stored import Stored, split_row_workspace
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.setup_kernels import setup_kernel

Known = dict[Hashable, Stored]  # the formats already built for one structure on one GPU
BLOCK_SIZE = 256  # of the kernels that use these formats, so that a block has at least TEAM groups
TEAM, SHORT_ROW, _HUB_LENGTH = 8, 64, 2048
_TASK_INTEGERS, _BLOCKS_EACH = 4, 2


def _tasks(device_matrix: DeviceMatrix, known: Known, groups: int = TEAM, **_: int) -> Stored:
    """Returns the task list for `groups` groups in a block. If the matrix has no hubs, one list serves every kernel."""
    if (listed := known.get("no hubs") or known.get(groups)) is None:
        listed = _listed(device_matrix, groups)
        known[groups if listed.sizes["hub_blocks"] else "no hubs"] = listed
    return Stored(listed.arrays, listed.sizes | {"task_blocks": -(-listed.sizes["task_count"] // groups)})


def _listed(device_matrix: DeviceMatrix, groups: int) -> Stored:
    """A task for each short row, a team for each longer one, and blocks of `groups` tasks for each hub."""
    device, (rows, _cols), nnz = device_matrix.device, device_matrix.matrix.shape, device_matrix.matrix.nnz
    room = max(nnz * TEAM // SHORT_ROW, 2 * nnz * groups // _HUB_LENGTH)
    tasks = device.empty(_TASK_INTEGERS * (room + rows + BLOCK_SIZE), "int32")
    starts = device_matrix.array("row_starts", "")
    kernel = setup_kernel(device, "quick_tasks", _BLOCKS_EACH * device.gpu.multiprocessors, 6, 4)

    def counts(first_task: int, hubs: int) -> list[int]:
        arrays = (device.address(starts), device.address(tasks[_TASK_INTEGERS * first_task :]), hubs)
        return device.counted(
            partial(kernel, rows, rows + BLOCK_SIZE, SHORT_ROW, TEAM, _HUB_LENGTH, groups, *arrays), 3
        )

    teams, hub_blocks, _ = counts(room, 0)
    shared, hubs = TEAM * teams + groups * hub_blocks, np.uint64(0)
    if hub_blocks:
        counts(room - shared, device.address(hubs := device.empty(2 * hub_blocks, "int32")))
    sizes = {"task_count": shared + rows, "hub_blocks": hub_blocks}
    return Stored({"tasks": tasks[_TASK_INTEGERS * (room - shared) :], "hubs": hubs}, sizes)


def _segments(device_matrix: DeviceMatrix, known: Known, long_row: int, segment_length: int, **_: int) -> Stored:
    if (key := (long_row, segment_length)) not in known:
        known[key] = _cut(device_matrix, long_row, segment_length)
    return known[key]


def _cut(device_matrix: DeviceMatrix, long_row: int, segment_length: int) -> Stored:
    device, (rows, _cols), nnz = device_matrix.device, device_matrix.matrix.shape, device_matrix.matrix.nnz
    room = nnz // long_row + nnz // segment_length + 1
    lists = device.empty((_TASK_INTEGERS + 1) * room, "int32")
    arrays = {"segments": lists[: _TASK_INTEGERS * room], "pieces_in_row": lists[_TASK_INTEGERS * room :]}
    given = [device_matrix.array("row_starts", ""), *arrays.values()]
    launch = setup_kernel(device, "quick_segments", _BLOCKS_EACH * device.gpu.multiprocessors, 3, len(given) + 1)
    (count,) = device.counted(partial(launch, rows, long_row, segment_length, *map(device.address, given)), 1)
    sizes = {"rows": rows, "long_row": long_row, "segment_count": count}
    return Stored(arrays, sizes, split_row_workspace(count))


def _plain(device_matrix: DeviceMatrix, known: Known) -> Stored:
    return CSR.build(device_matrix.matrix, "")


QUICK_FORMATS: dict[str, Callable[..., Stored]] = {
    "csr": _plain,
    "row_teams": _tasks,
    "row_pieces": _tasks,
    "csr_segments": _segments,
}
