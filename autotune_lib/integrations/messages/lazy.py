"""The tensor that a layer's code gets in place of gathered rows. Any use that cannot be recorded makes it a real one.

torch shows us most uses beforehand, and the lazy object then becomes the real tensor. A user's Function and TorchScript
take it unseen. They get its numbers alone, and their gradient goes through the node that every lazy tensor has.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._pytree import tree_map_only

from autotune_lib.generators.messages.terms import with_leaves
from autotune_lib.integrations.messages.calls import with_values
from autotune_lib.integrations.messages.evaluation import Copies, for_each_edge
from autotune_lib.integrations.messages.values import Bypassed, Leaf, Value
from autotune_lib.integrations.torch.checkpoints import saving_hooks
from autotune_lib.integrations.torch.overrides import as_called, never_compiled_alone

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
_EDITED_UNSEEN = "a Function or a script edits a view of a message, or one that has views, in place: give it a clone"


@dataclass(eq=False)
class _Link:
    """The value that a lazy tensor's node works its gradient out from. Only that node holds it."""

    value: Value


@dataclass
class Setting:
    """The state of autograd in which a recording began, and what its lazy tensors share."""

    copies: Copies
    needs_gradients: bool = field(default_factory=torch.is_grad_enabled)
    is_inference: bool = field(default_factory=torch.is_inference_mode_enabled)
    dispatch_keys: Any = field(
        default_factory=lambda: (torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set())
    )
    hooks: Any = field(default_factory=saving_hooks)
    has_tangents: bool = field(default_factory=torch._C._is_fwd_grad_enabled)
    links: weakref.WeakSet[_Link] = field(default_factory=weakref.WeakSet)

    @property
    def is_in_a_function(self) -> bool:
        """A Function's `forward` turns forward-mode gradients off, which `no_grad` does not."""
        return self.has_tangents and not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())

    def holds(self) -> bool:
        return (
            torch.is_grad_enabled() == self.needs_gradients
            and saving_hooks() == self.hooks
            and not self.is_in_a_function
        )

    def keep_linked(self, copies: Copies, storage: int = 0) -> None:
        """Gives copies of their operands to the nodes that unseen code has put into autograd's graph.

        Given a `storage`, only those that read it get them.
        """
        for link in list(self.links):
            if not storage or link.value.reads(storage):
                with self.restored():
                    link.value = _with_operands(link.value, copies.of)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """A checkpoint, a transform or a script that has begun since must not see a lazy tensor being worked out."""
        later = []
        while (hooks := saving_hooks()) and hooks != self.hooks:
            later.append(hooks)
            torch._C._autograd._pop_saved_tensors_default_hooks()
        try:
            with (
                torch._C.DisableTorchFunction(),
                temporarily_clear_interpreter_stack(),
                torch.inference_mode(self.is_inference),
                torch._C._ForceDispatchKeyGuard(*self.dispatch_keys),
                torch.set_grad_enabled(self.needs_gradients),
            ):
                yield
        finally:
            for each in reversed(later):
                torch._C._autograd._push_saved_tensors_default_hooks(*each)


class State:
    """What a `Lazy` object stands for."""

    def __init__(self, value: Value, setting: Setting, base: "State | None" = None, replay: Any = None) -> None:
        """A view is made from the real tensor of its `base` by `replay`, and so shares that one's memory."""
        self.value, self.setting, self._base = value, setting, base
        self._replay: Callable[[Tensor], Tensor] = replay
        self._views: list[weakref.ref[State]] = []
        self._real: Tensor | None = None
        self._numbers: Tensor | None = None  # what unseen code has been given
        self._is_bypassed = False
        self.owner: Callable[[], Any] = lambda: None
        if base:
            base._views.append(weakref.ref(self))

    @property
    def is_worked_out(self) -> bool:
        return self._real is not None or self._numbers is not None or bool(self._base and self._base.is_worked_out)

    @property
    def is_alone(self) -> bool:
        return not (self._base or self._views)

    def bypass(self) -> None:
        """Notes that something has been worked out from the value, whose gradient so never reaches the real tensor."""
        self._is_bypassed = True
        if self._base:
            self._base.bypass()

    def lazy(self) -> "Lazy":
        leaves = [each for each in dict.fromkeys(self.value.leaves()) if each.operand.requires_grad]
        if leaves and torch.is_grad_enabled():
            self.setting.links.add(link := _Link(self.value))
            found = _Linked.apply(link, leaves, *[each.operand for each in leaves])
        else:
            found = _new(self.value)
        found.state, self.owner = self, weakref.ref(found)
        return found

    @torch.compiler.disable
    def numbers(self) -> Tensor:
        if self._real is not None:
            return self._real.detach()
        if self._numbers is None:
            with self.setting.restored(), torch.no_grad():
                base = self._base
                self._numbers = self._replay(base.numbers()) if base else for_each_edge(self.value, Copies())
        return self._numbers

    @torch.compiler.disable
    def real(self, copies: Copies | None = None) -> Any:
        if self._real is None and self._base:
            self._base.real(copies)
        elif self._real is None:
            with self.setting.restored():
                if self._numbers is not None and (owner := self.owner()) is not None:
                    self._become(_Revealed.apply(owner, self._numbers.detach))
                else:
                    self._become(for_each_edge(self.value, copies or self.setting.copies))
        return self._real

    def _become(self, real: Tensor) -> None:
        if self._numbers is not None and not (self.is_alone or self._numbers.is_inference()) and self._numbers._version:
            raise RuntimeError(_EDITED_UNSEEN)
        if (owner := self.owner()) is not None:
            exchange(owner, real, Tensor)
            if self._is_bypassed and owner.requires_grad:
                Bypassed.mark(owner)
        self._real = real = real if owner is None else owner
        self.value = self.value._replace(pieces=())
        for view in filter(None, (each() for each in self._views)):
            found = view._replay(real)
            view._become(real.view_as(real) if found is real else found)

    def for_this_use(self) -> Tensor:
        """Inside a Function, the lazy object must stay what autograd was given."""
        return self.numbers() if self._real is None and self.setting.is_in_a_function else self.real()


class Lazy(Tensor):
    state: State

    @classmethod
    @never_compiled_alone
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        function, named = as_called(function, arguments, named)
        if function not in ABOUT_ITS_FORM:
            arguments, named = made_real((arguments, named))
            return function(*arguments, **named)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **named)

    @classmethod
    def __torch_dispatch__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:  # type: ignore[override]
        if function._schema.is_mutable and type(first := arguments[0]) is Lazy and not first.state.is_alone:
            raise RuntimeError(_EDITED_UNSEEN)
        arguments, named = tree_map_only(Lazy, lambda each: each.state.numbers(), (arguments, named or {}))
        return function(*arguments, **named)


def exchange(lazy: Any, other: Any, kind: type) -> None:
    """Makes the lazy object the other tensor, of this class, for all who hold it. Autograd keeps the old one."""
    torch._C._swap_tensor_impl(lazy, other)  # type: ignore[attr-defined]
    lazy.__dict__, other.__dict__ = other.__dict__, lazy.__dict__
    lazy.__class__, other.__class__ = kind, Lazy


def made_real(given: Any) -> Any:
    return with_values(given, lambda each: each.state.for_this_use() if type(each) is Lazy else each)


def _new(value: Value) -> Any:
    return Tensor._make_wrapper_subclass(Lazy, value.shape, dtype=value.dtype, device=value.sides.listed[0].ids.device)


def _with_operands(value: Value, operand_of: Callable[[Leaf], Any]) -> Value:
    """Its leaves are in the same order."""
    new = {each: Leaf(operand_of(each), each.place, True) for each in dict.fromkeys(value.leaves())}
    pieces = (each._replace(term=with_leaves(each.term, lambda leaf: new.get(leaf, leaf))) for each in value.pieces)
    return value._replace(pieces=tuple(pieces))


class _Linked(torch.autograd.Function):
    """Links a lazy tensor to its operands."""

    @staticmethod
    def forward(ctx: Any, link: _Link, leaves: list[Leaf], *_: Tensor) -> Any:
        ctx.link, ctx.wanted = link, [each in leaves for each in dict.fromkeys(link.value.leaves())]
        ctx.set_materialize_grads(False)
        return _new(link.value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        has_graph = torch.is_grad_enabled()
        with torch.enable_grad():  # on aliases, since one operand may depend on another
            value = _with_operands(ctx.link.value, lambda leaf: (tensor := leaf.checked()).view_as(tensor))
            real = for_each_edge(value, Copies())
        inputs = [each.operand for each in compress(dict.fromkeys(value.leaves()), ctx.wanted)]
        return None, None, *torch.autograd.grad(real, inputs, grad, create_graph=has_graph, allow_unused=True)


class _Revealed(torch.autograd.Function):
    """The numbers that unseen code was given, and may have edited, with the lazy tensor's gradient."""

    @staticmethod
    def forward(ctx: Any, lazy: Lazy, numbers: Callable[[], Tensor]) -> Tensor:
        ctx.set_materialize_grads(False)
        return numbers()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, None]:
        return grad, None
