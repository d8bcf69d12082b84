"""A torch custom operator whose eager calls skip the dispatcher, which costs the host more than the rest of a call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from autotune_lib.gpu.arrays import NO_FORWARD_MODE

if torch.__version__ < (2, 10):  # which never frees a graph's matrix, and cannot compile a call as one graph
    raise ImportError(f"this is torch {torch.__version__}, and autotune_lib needs 2.10 or newer: upgrade torch")

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_BEFORE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_transformed() -> bool:
    """Whether a call is inside torch.func, vmap or forward mode."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether a tracer, or another dispatch mode, must see every operator."""
    return (
        torch.compiler.is_compiling()
        or bool(torch._C._len_torch_dispatch_stack())
        or torch._C._get_tracing_state() is not None
        or torch._C._dispatch_tls_is_dispatch_key_included(_BEFORE_DISPATCH)
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its numbers, and no subclass has a say."""
    return type(tensor) in PLAIN_TENSORS and torch._C._has_storage(tensor) and not tensor.is_neg()


def _needs_dispatcher(inputs: Sequence[Any]) -> bool:
    return is_traced() or not all(is_plain(each) for each in inputs if isinstance(each, Tensor))


_shortcuts = torch.library.Library("autotune", "FRAGMENT")


def shorten(name: str, function: Callable[..., Any]) -> None:
    """Lets a compiled program, which has its own backward pass, reach a custom operator's function in one dispatch."""

    def run(usual: Any, keys: Any, *inputs: Any) -> Any:
        if torch.is_grad_enabled() or _needs_dispatcher(inputs):
            return usual.call_boxed(keys, *inputs)
        return function(*inputs)

    for key in ("AutogradCPU", "AutogradCUDA"):
        _shortcuts.impl(name, partial(run, torch.library.get_kernel(f"autotune::{name}", key)), key, with_keyset=True)


def _refuse_forward_mode(*_: Any) -> None:
    raise NotImplementedError(NO_FORWARD_MODE)


class Operator:
    def __init__(self, name: str, function: Callable[..., Any], fake: Callable[..., Any], schema: str) -> None:
        """`schema` lacks its bracket and its first parameter, which is a handle's key."""
        self._function, self._name, define = function, name, partial(torch.library.custom_op, mutates_args=())
        self._by_key = define(f"autotune::{name}", function, schema=f"(SymInt key, {schema}")
        # A CUDA graph would go on using the matrix that the ticket had when it was captured.
        unsafe = (torch.Tag.cudagraph_unsafe,)
        self._by_ticket = define(f"autotune::{name}_on_ticket", function, schema=f"(str key, {schema}", tags=unsafe)
        self._by_key.register_vmap(self._vmap)
        for each in (self._by_key, self._by_ticket):
            each.register_fake(fake)
        # A quicker way than a call for each sample, which may decline with None. It takes the batch dimensions first.
        self.batched: Callable[..., tuple[Tensor, int] | None] = lambda *_: None

    def differentiate(self, set_up: Callable[..., None], backward: Callable[..., Any]) -> None:
        def forward(ctx: Any, *inputs: Any) -> Any:
            set_up(ctx, inputs, output := self._function(*inputs))
            return output

        def as_function(**methods: Any) -> Any:
            static = {name: staticmethod(method) for name, method in methods.items()}
            return type(self._name.title(), (torch.autograd.Function,), static)

        for each in (self._by_key, self._by_ticket):
            each.register_autograd(backward, setup_context=set_up)
        for name in (self._name, f"{self._name}_on_ticket"):
            shorten(name, self._function)
        self._recorded = as_function(forward=forward, backward=backward).apply
        # torch.func takes only this form, which costs the host several times as much.
        transformable = as_function(
            forward=self._unrecorded, setup_context=set_up, backward=backward, vmap=self._vmap, jvp=_refuse_forward_mode
        )
        self._transformed = lambda *inputs: transformable.apply(*inputs)

    def __call__(self, *inputs: Any) -> Any:
        if is_transformed():
            return self._transformed(*inputs)
        if _needs_dispatcher(inputs):
            return self._registered(*inputs)
        return self._recorded(*inputs) if torch.is_grad_enabled() else self._function(*inputs)

    def _registered(self, *inputs: Any) -> Any:
        return (self._by_ticket if isinstance(inputs[0], str) else self._by_key)(*inputs)

    def _unrecorded(self, *inputs: Any) -> Any:
        return (self._registered if _needs_dispatcher(inputs) else self._function)(*inputs)

    def _vmap(self, info: Any, dimensions: Sequence[int | None], *inputs: Any) -> tuple[Any, Any]:
        if found := self.batched(dimensions, *inputs):
            return found
        pairs = list(zip(inputs, dimensions, strict=True))
        results = [
            self(*(each if dimension is None else each.select(dimension, sample) for each, dimension in pairs))
            for sample in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])
