"""Wall time and GPU memory, which for us includes what the library holds outside torch's allocator."""

import gc
import time
from collections.abc import Callable
from typing import Any

import torch

from autotune_lib.gpu.device import open_device

MB = 1e6


def wall_ms(work: Callable[[], Any], times: int = 1) -> float:
    """The mean time of `times` calls in a row, from an idle GPU to an idle GPU."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(times):
        work()
    wait()
    return (time.perf_counter() - started) * 1e3 / times


def held_bytes() -> tuple[int, int]:
    """Torch's peak since the last time of asking, and the library's arrays now."""
    if not torch.cuda.is_available():
        return 0, 0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak, open_device(torch.cuda.current_device()).kept_bytes()


def tidy() -> int:
    """Returns the bytes that torch still holds on the GPU."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()
