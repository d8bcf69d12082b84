"""A non-reentrant checkpoint repeats its calls in the backward pass, and needs them to save the same tensors."""

import inspect
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch

_obstacles = WeakKeyDictionary[Any, list[str]]()  # for each of torch's checkpoint frames, those of its calls in order
_repeated = WeakKeyDictionary[Any, Iterator[str]]()  # those that are left, for the hook of each repetition


def _saving_hooks() -> Any:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def may_be_checkpointed() -> bool:
    """A checkpoint hooks into the saving of tensors, both in a call and when it repeats that."""
    return _saving_hooks() is not None


def as_in_the_first_pass(obstacle: str) -> str:
    """Takes what keeps a call from our kernels now. In a repetition it gives what did so the first time."""
    if (hooks := _saving_hooks()) is None:
        return obstacle
    hook = inspect.unwrap(hooks[0])
    if getattr(hook, "__globals__", {}).get("__name__") != "torch.utils.checkpoint":
        return obstacle
    held = dict(zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True))
    if "frame" in held:
        _obstacles.setdefault(held["frame"].cell_contents, []).append(obstacle)
    elif "target_frame_ref" in held:
        first = _obstacles.get(held["target_frame_ref"].cell_contents(), [])
        return next(_repeated.setdefault(hook, iter(first)), obstacle)
    return obstacle
