"""What a torch function mode needs to know of the call that it has been given."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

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
