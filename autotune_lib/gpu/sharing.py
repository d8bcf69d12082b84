"""Notices other processes on a GPU, whose work disturbs every measurement."""

import pynvml

from autotune_lib.gpu.nvml import handles_of


def other_processes(uuid: str) -> int | None:
    """Those beside this one, which must be using it. None if NVML does not list them, as in some containers."""
    try:
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(handles_of(uuid).own)
    except pynvml.NVMLError:
        return None
    # Only their number is of use, since NVML may give the host's process ids.
    return len({each.pid for each in running}) - 1 if running else None
