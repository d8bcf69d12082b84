"""What a torch function mode needs to know of the call that it has been given."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from autotune_lib.gpu.arrays import HOST, library_of

_IN_PLACE = {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or", "xor", "mod")}


def name_of(function: Any) -> str:
    """A property has its own name, and its setter that name after `set_`."""
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        owner = function.__self__
        return "set_" * (name == "__set__") + getattr(owner, "fget", owner).__name__
    return name


def tensors_in(*values: Any) -> Iterator[Tensor]:
    for each in values:
        if isinstance(each, Tensor):
            yield each
        elif isinstance(each, list | tuple | dict):
            yield from tensors_in(*(each.values() if isinstance(each, dict) else each))


def written_by(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    is_in_place = name in _IN_PLACE or name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    statistics = args[1:3] if name in ("batch_norm", "instance_norm") else ()
    table = args[1] if name in ("embedding", "embedding_bag") and kwargs.get("max_norm") else None
    return tensors_in(args[:1] if is_in_place or kwargs.get("inplace") else (), kwargs.get("out"), statistics, table)


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else 0


def version_of(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def gpu_of(place: torch.device) -> int:
    """The index of the GPU, or HOST. The CPU counts as a GPU where it emulates one."""
    if place.type != "cpu":
        return place.index if place.type == "cuda" else HOST
    return library_of(_on_the_cpu(), "any").view(_on_the_cpu()).device


@cache
def _on_the_cpu() -> Tensor:
    return torch.empty(0, device="cpu")
