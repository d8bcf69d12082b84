"""A non-reentrant checkpoint repeats its calls in the backward pass, and needs them to save the same tensors."""

import inspect
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch

_obstacles = WeakKeyDictionary[Any, list[str]]()  # for each of torch's checkpoint frames, its calls' obstacles in order
_repeated = WeakKeyDictionary[Any, Iterator[str]]()  # for each recomputation's hook, the obstacles not yet replayed


def saving_hooks() -> Any:
    """The saved-tensor hooks, which are active in a checkpoint's forward pass and in its recomputation."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def as_in_the_first_pass(obstacle: str) -> str:
    """Returns `obstacle`, or during a checkpoint's recomputation the obstacle that the same call had at first."""
    if (hooks := saving_hooks()) is None:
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
