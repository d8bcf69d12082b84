"""Where a tensor is, and how often torch has seen it edited."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from autotune_lib.gpu.arrays import HOST, library_of

_ON_THE_CPU = torch.empty(0, device="cpu")


def version_of(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def gpu_of(place: torch.device) -> int:
    """The index of the GPU, or HOST. The CPU counts as a GPU where it emulates one."""
    if place.type != "cpu":
        return place.index if place.type == "cuda" else HOST
    if torch._C._len_torch_dispatch_stack():
        with _disable_current_modes():
            return gpu_of(place)
    return library_of(_ON_THE_CPU, "any").view(_ON_THE_CPU).device
