"""Optimizers and schedulers. One whose step cannot be replayed takes it on the host, between two CUDA graphs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import optim

Step = Callable[[], Any]


def _settings(optimizer: optim.Optimizer) -> list[Any]:
    groups = optimizer.param_groups
    return [
        id(each) if torch.is_tensor(each) else each for group in groups for n, each in group.items() if n != "params"
    ]


def is_torchs_optimizer(stepper: Any) -> bool:
    return isinstance(stepper, optim.Optimizer) and type(stepper).__module__.startswith("torch.optim")


class Steppers:
    def __init__(self) -> None:
        self._first_settings = WeakKeyDictionary[optim.Optimizer, list[Any] | None]()  # None once they have changed

    def is_in_graph(self, stepper: Any) -> bool:
        """Whether it is one of torch's optimizers that count their steps on the GPU, and its settings never change."""
        if not is_torchs_optimizer(stepper):
            return False
        if self._first_settings.setdefault(stepper, settings := _settings(stepper)) != settings:
            self._first_settings[stepper] = None
            return False
        is_adam, is_sgd = type(stepper) in (optim.Adam, optim.AdamW), type(stepper) is optim.SGD
        return all(
            "initial_lr" not in group  # which a scheduler sets
            and (
                group.get("capturable") or (is_adam and group["fused"]) or (is_sgd and not torch.is_tensor(group["lr"]))
            )
            for group in stepper.param_groups
        )


def step_in_capture(optimizer: optim.Optimizer, step: Step) -> None:
    """A fused Adam runs the same kernels whether or not it is `capturable`, but refuses a capture if it is not."""
    groups = [group for group in optimizer.param_groups if group.get("capturable") is False]
    try:
        for group in groups:
            group["capturable"] = True
        step()
    finally:
        for group in groups:
            group["capturable"] = False


def _with_attributes(stepper: Any, attributes: dict[str, Any], step: Step) -> None:
    vars(stepper).update(attributes)
    try:
        step()
    finally:
        for name in attributes:
            del vars(stepper)[name]


@contextmanager
def intercepted(steppers: Iterable[Any], handle: Callable[[Any, Step, Step], None]) -> Iterator[None]:
    """In this block each `step` goes to `handle`, with the stepper, the step to take now, and the step to take later.

    The later one restores the attributes that a `GradScaler` gives an optimizer for the time of its step.
    """

    def replacement(stepper: Any, usual: Callable[..., Any], names: set[str]) -> Callable[..., None]:
        def step(*args: Any, **kwargs: Any) -> None:
            added = {name: each for name, each in vars(stepper).items() if name not in names}
            now = partial(usual, *args, **kwargs)
            handle(stepper, now, partial(_with_attributes, stepper, added, now))

        return torch.compiler.disable(step)

    own_steps = [(each, vars(each).get("step")) for each in steppers]
    for stepper, _ in own_steps:
        stepper.step = replacement(stepper, stepper.step, {*vars(stepper), "step"})
    try:
        yield
    finally:
        for stepper, own in own_steps:
            vars(stepper).update(step=own) if own else vars(stepper).pop("step")
