"""What a torch function mode needs to know of the call that it has been given."""

from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverloadPacket

PASSING_ON = set[CodeType]()
_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
_IN_PLACE = {"__setitem__", "set_data", "set_requires_grad", *map("__i{}__".format, _OPERATORS.split())}


def passes_on(function: _Function) -> _Function:
    """Marks a function of ours that only runs the user's call, so that a replayed step looks through it."""
    PASSING_ON.add(function.__code__)
    return function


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


def written_by(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    if isinstance(function, OpOverloadPacket):  # any of its overloads may be meant
        return tensors_in([[*written_by(getattr(function, each), args, kwargs)] for each in function.overloads()])
    if (schema := getattr(function, "_schema", None)) is not None:
        given = dict(zip((each.name for each in schema.arguments if not each.kwarg_only), args, strict=False)) | kwargs
        return tensors_in([given.get(each.name) for each in schema.arguments if each.is_write])
    name = name_of(function)
    is_in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
    statistics = args[1:3] if name in ("batch_norm", "instance_norm") else ()
    table = args[1] if name in ("embedding", "embedding_bag") and kwargs.get("max_norm") else None
    return tensors_in((args[:1] or kwargs) if is_in_place else (), kwargs.get("out"), statistics, table)


def storage_of(tensor: Tensor) -> int:
    """Tells a tensor's memory from any other's. It is 0 for a tensor that has none, such as a sparse one."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else 0
