"""A GPU and its processes in NVML, which ignores CUDA_VISIBLE_DEVICES and so must be asked by UUID."""

from typing import Any, NamedTuple

import pynvml


class Handles(NamedTuple):
    own: Any  # lists the processes
    board: Any  # has the sensors. It is another only for a MIG instance


def handles_of(uuid: str) -> Handles:
    """Raises NVMLError. CUDA gives an instance's UUID in the same way as a whole GPU's."""
    pynvml.nvmlInit()
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        return Handles(handle, handle)
    except pynvml.NVMLError:
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid.removeprefix('GPU-')}")
        return Handles(instance, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance))


def other_processes(uuid: str) -> int | None:
    """Those beside this one, which must be using it. None if NVML does not list them, as in some containers."""
    try:
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(handles_of(uuid).own)
    except pynvml.NVMLError:
        return None
    # Only their number is of use, since NVML may give the host's process ids.
    return len({each.pid for each in running}) - 1 if running else None
