"""A torch custom operator whose eager calls skip the dispatcher, which costs the host more than the rest of a call."""

from collections.abc import Callable
from typing import Any

import torch

_PLAIN = {torch.Tensor, torch.nn.Parameter, int, float, bool, str, type(None)}


def is_intercepted() -> bool:
    """Whether torch is tracing or transforming, and so must see every operator."""
    if torch.compiler.is_compiling():
        return True
    return bool(torch._C._len_torch_dispatch_stack()) or torch._C._are_functorch_transforms_active()


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.registered = torch.library.custom_op(f"autotune::{function.__name__}", function, mutates_args=())
        self._function, self._recorded = function, self.registered

    def differentiate(self, set_up: Callable[..., None], backward: Callable[..., Any]) -> None:
        def forward(ctx: Any, *inputs: Any) -> Any:
            set_up(ctx, inputs, output := self._function(*inputs))
            return output

        self.registered.register_autograd(backward, setup_context=set_up)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        eager: Any = type(self._function.__name__.title(), (torch.autograd.Function,), methods)
        self._recorded = eager.apply

    def __call__(self, *inputs: Any) -> Any:
        if is_intercepted() or not _PLAIN.issuperset(map(type, inputs)):
            return self.registered(*inputs)
        return self._recorded(*inputs) if torch.is_grad_enabled() else self._function(*inputs)
