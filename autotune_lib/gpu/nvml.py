"""A GPU and its processes in NVML, which ignores CUDA_VISIBLE_DEVICES and so must be asked by UUID."""

from typing import Any, NamedTuple

import pynvml


class Handles(NamedTuple):
    own: Any  # lists the processes
    board: Any  # has the sensors. It differs from `own` only for a MIG instance


def handles_of(uuid: str) -> Handles:
    """Finds a GPU or MIG instance, or raises NVMLError. CUDA's UUID does not tell which of the two it names."""
    pynvml.nvmlInit()
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        return Handles(handle, handle)
    except pynvml.NVMLError:
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid.removeprefix('GPU-')}")
        return Handles(instance, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance))


def other_processes(uuid: str) -> int | None:
    """Counts the other processes on a GPU that this process is using.

    Returns None if NVML lists no processes, as in some containers.
    """
    try:
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(handles_of(uuid).own)
    except pynvml.NVMLError:
        return None
    # The pids can only be counted, since inside a container NVML may report the host's.
    return len({each.pid for each in running}) - 1 if running else None
