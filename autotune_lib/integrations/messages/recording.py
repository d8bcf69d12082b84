"""The mode of an eager call: a gather of wide rows gives a lazy tensor, and a scatter runs what was done to it.

The layer's own code runs, and PyG's, so whatever those do stays right. Only the tensors for each edge are not made.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations.messages import calls
from autotune_lib.integrations.messages.evaluation import Copies
from autotune_lib.integrations.messages.fusing import Fusing, View
from autotune_lib.integrations.messages.lazy import ABOUT_ITS_FORM, Lazy, Setting, State, exchange, made_real
from autotune_lib.integrations.messages.values import Unfit, Value
from autotune_lib.integrations.torch.functions import passes_on, tensors_in, written_by
from autotune_lib.integrations.torch.operator import is_traced, is_transformed
from autotune_lib.integrations.torch.overrides import as_called, never_compiled_alone

_APPLY = torch.autograd.Function.apply.__code__


class _Active(threading.local):
    recording: "Recording | None" = None


def _settled(tensor: Any) -> Tensor:
    """The real tensor of a lazy one that has been worked out."""
    return tensor.state.for_this_use() if type(tensor) is Lazy and tensor.state.is_worked_out else tensor


def _value_of(tensor: Any) -> Value | Tensor:
    return tensor.state.value if type(tensor) is Lazy else tensor


class Recording(Fusing):
    """Lazy tensors that outlive it are worked out at its end."""

    active = _Active()

    def __init__(self, least_numbers: int, announced: Sequence[str]) -> None:
        super().__init__(least_numbers, announced, is_compiled=False)
        self._setting, self._states = Setting(self.copies), weakref.WeakSet[State]()

    @never_compiled_alone
    @passes_on
    def run(self, function: Callable[[], Any]) -> Any:
        self.active.recording = self
        try:
            with self:
                result = function()
        finally:
            self.active.recording = None
        for state in list(self._states):
            if type(state.owner()) is Lazy:
                self.make_real(state, "the layer keeps or returns it")
        self._setting.keep_linked(self.copies)
        return result

    def _note(self, state: State, reason: str) -> None:
        if not state.is_worked_out:
            self.stop(state.value, reason)

    def make_real(self, state: State, reason: str, copies: Copies | None = None) -> None:
        self._note(state, reason)
        state.real(copies)

    def give_up(self, storage: int, is_stale: Callable[[Value], bool]) -> None:
        for state in list(self._states):
            if is_stale(state.value):
                self.make_real(state, "an operand is edited in place", Copies(of_all=True))
        self._setting.keep_linked(Copies(of_all=True), storage)

    @passes_on
    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        function, named = as_called(function, arguments, named)
        if torch.compiler.is_dynamo_compiling() or function in ABOUT_ITS_FORM:
            return function(*arguments, **named)
        if sys._getframe(1).f_code is _APPLY and not self._setting.is_in_a_function:
            with torch._C.DisableTorchFunctionSubclass():  # autograd is tidying up a lazy tensor that it has edited
                return function(*arguments, **named)
        name, first = calls.name_of(function), arguments[0] if arguments else None
        arguments, named = calls.with_values((tuple(arguments), named), _settled)
        states = [each.state for each in tensors_in(arguments, named) if type(each) is Lazy]
        edits = bool(list(written_by(function, arguments, named)))
        if name and "out" not in named and self._setting.holds() and not (is_traced() or is_transformed()):
            with suppress(Unfit):
                given = calls.with_values((arguments, named), _value_of) if states else (arguments, named)
                result = self._tensor_of(self.result_of(name, edits, function, *given), first, edits)
                for each in states if name not in calls.WITHOUT_ARITHMETIC else ():
                    if each.owner() is not result:
                        each.bypass()
                return result
        for each in states:
            self._note(each, f"`{getattr(function, '__name__', function)}` is applied to it")
        arguments, named = made_real((arguments, named)) if states else (arguments, named)
        for each in written_by(function, arguments, named) if edits else ():
            self.before_edit(each)
        self.passed_on(name, arguments, named, result := function(*arguments, **named))
        return first if edits and type(first) is Lazy and result is arguments[0] else result

    def _lazy(self, value: Value, base: State | None = None, replay: Any = None) -> Lazy:
        self._states.add(state := State(value, self._setting, base, replay))
        return state.lazy()

    def _tensor_of(self, result: Value | View | Tensor, first: Any, edits: bool) -> Any:
        if type(result) is Value and edits:
            return self._edited(first, result)
        if type(result) is Value:
            return first if result is _value_of(first) else self._lazy(result)
        if type(result) is not View:
            return result
        found, call = result
        if not isinstance(found, list):
            return self._lazy(found, first.state, call)
        return tuple(self._lazy(each, first.state, lambda real, at=at: call(real)[at]) for at, each in enumerate(found))

    def _edited(self, target: Lazy, value: Value) -> Lazy:
        if not target.state.is_alone or value.shape != target.state.value.shape:
            raise Unfit
        edited = self._lazy(value)
        target.state.owner, edited.state.owner = edited.state.owner, target.state.owner
        exchange(target, edited, Lazy)
        return target
