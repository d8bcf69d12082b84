"""The tensor that a layer's code gets in place of gathered rows. Any use that cannot be recorded makes the real one."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from autotune_lib.generators.messages.terms import with_leaves
from autotune_lib.integrations.messages.evaluation import Copies, for_each_edge
from autotune_lib.integrations.messages.values import Leaf, Value

_PROPERTIES = (
    "shape",
    "dtype",
    "device",
    "ndim",
    "layout",
    "is_cuda",
    "is_cpu",
    "is_sparse",
    "is_nested",
    "requires_grad",
)
_METHODS = (
    "size",
    "dim",
    "numel",
    "is_floating_point",
    "is_complex",
    "element_size",
    "get_device",
    "__len__",
    "__hash__",
)
ABOUT_ITS_FORM = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(Tensor, name) for name in _METHODS),
    *(torch.numel, torch.is_floating_point),
}


@dataclass(slots=True)
class _Edits:
    count: int = 0  # of the times that a tensor, or a view of it, has been edited in place


class State:
    """What one or more `Lazy` objects stand for."""

    __slots__ = (
        "__weakref__",
        "_base",
        "_needs_gradients",
        "_real",
        "_replay",
        "copies",
        "edits",
        "has_views",
        "value",
    )

    def __init__(self, value: Value, copies: Copies, base: "State | None" = None, replay: Any = None) -> None:
        """A view is made from the real tensor of its `base` by `replay`, and so shares that one's memory."""
        self.value, self.copies, self._base, self.has_views = value, copies, base, False
        self._replay: Callable[[Tensor], Tensor] = replay
        self._real: Tensor | None = None
        self._needs_gradients = torch.is_grad_enabled()
        self.edits: _Edits = base.edits if base else _Edits()
        if base:
            base.has_views = True

    @property
    def is_real(self) -> bool:
        return self._real is not None or (self._base is not None and self._base.is_real)

    @property
    def is_alone(self) -> bool:
        return not (self._base or self.has_views)

    def real(self, copies: Copies | None = None) -> Tensor:
        if self._real is None:
            with torch.set_grad_enabled(self._needs_gradients):
                base = self._base
                self._real = (
                    self._replay(base.real(copies)) if base else for_each_edge(self.value, copies or self.copies)
                )
            self.value = self.value._replace(pieces=())
        return self._real


class Lazy(Tensor):
    state: State

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        if function in ABOUT_ITS_FORM:
            return about_its_form(function, arguments, named or {})
        return on_real_tensors(function, arguments, named or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:  # type: ignore[override]
        arguments, named = tree_map_only(Lazy, lambda each: each.state.real().detach(), (arguments, named or {}))
        return function(*arguments, **named)


def about_its_form(function: Any, arguments: Any, named: dict[str, Any]) -> Any:
    if type(first := arguments[0]) is Lazy and first.state.is_real and function is not Tensor.__hash__:
        return on_real_tensors(function, arguments, named)
    with torch._C.DisableTorchFunctionSubclass():
        return function(*arguments, **named)


def made_real(given: Any) -> Any:
    """The same lists, tuples and dicts with real tensors. One that has no lazy tensor stays as it is."""
    if type(given) is Lazy:
        return given.state.real()
    if not isinstance(given, list | tuple | dict):
        return given
    old = list(given.values() if isinstance(given, dict) else given)
    if all(map(is_, old, new := list(map(made_real, old)))):
        return given
    if isinstance(given, dict):
        return dict(zip(given, new, strict=True)) if type(given) is dict else given
    return given._make(new) if hasattr(given, "_make") else new if isinstance(given, list) else tuple(new)


def on_real_tensors(function: Any, arguments: Any, named: dict[str, Any]) -> Any:
    arguments, named = made_real((arguments, named))
    return function(*arguments, **named)


def _new(state: State) -> Lazy:
    value = state.value
    lazy = Tensor._make_wrapper_subclass(Lazy, value.shape, dtype=value.dtype, device=value.sides.listed[0].ids.device)
    lazy.state = state
    return lazy


class _Linked(torch.autograd.Function):
    """Links a lazy tensor to its operands. That counts only where autograd is given it unseen, by a user's Function."""

    @staticmethod
    def forward(ctx: Any, state: State, leaves: list[Leaf], *_: Tensor) -> Lazy:
        ctx.value, ctx.leaves, ctx.edits, ctx.edit_count = state.value, leaves, state.edits, state.edits.count
        return _new(state)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.edits.count != ctx.edit_count:
            raise RuntimeError("a message was edited in place and passed to a Function: use the result of the edit")
        has_graph = torch.is_grad_enabled()
        with torch.enable_grad():  # on aliases, since one operand may depend on another
            aliases = {each: Leaf(each.operand.view_as(each.operand), each.place, True) for each in ctx.leaves}
            pieces = (
                each._replace(term=with_leaves(each.term, lambda leaf: aliases.get(leaf, leaf)))
                for each in ctx.value.pieces
            )
            real = for_each_edge(ctx.value._replace(pieces=tuple(pieces)), Copies())
        inputs = [each.operand for each in aliases.values()]
        return None, None, *torch.autograd.grad(real, inputs, grad, create_graph=has_graph, allow_unused=True)


def lazy_of(state: State) -> Lazy:
    leaves = [each for each in dict.fromkeys(state.value.leaves()) if each.operand.requires_grad]
    if leaves and torch.is_grad_enabled():
        return _Linked.apply(state, leaves, *[each.operand for each in leaves])
    return _new(state)
