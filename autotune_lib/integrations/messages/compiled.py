"""The mode of a call under torch.compile, in which a scatter of gathered rows becomes one of our operators.

Dynamo traces the layer's code as usual, and so guards on all that it reads. We only put two marks into its graph, which
enter and leave this mode when autograd traces that graph. There, every call still gives its tensor, with a value beside
it. A scatter takes the value, and the compiler drops the tensors that nothing reads any more.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch._inductor.config
from torch import Tensor
from torch.fx import Interpreter
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import has_side_effect

from autotune_lib.integrations.messages import calls, evaluation
from autotune_lib.integrations.messages.fusing import Fusing, View
from autotune_lib.integrations.messages.lazy import ABOUT_ITS_FORM, Setting
from autotune_lib.integrations.messages.values import Unfit, Value
from autotune_lib.integrations.torch.capturing import is_for_a_graph
from autotune_lib.integrations.torch.functions import storage_of, tensors_in, written_by
from autotune_lib.integrations.torch.operator import is_transformed
from autotune_lib.integrations.torch.overrides import as_called

SUMMARIES: dict[str, tuple[str, str]] = {}  # by the name of a trace
# The compiler's own kernels are quicker than PyG's, so a graph must be larger to gain, unless Python plays no part.
_COMPILED_FACTOR, _REPLAYED_SHARE = 2, 8
_CALLS = ("call_function", "call_method", "call_module")
_modes = WeakKeyDictionary[Interpreter, "_Tracing"]()


class _Tracing(Fusing):
    def __init__(self, name: str, least_numbers: int, announced: tuple[str, ...]) -> None:
        super().__init__(least_numbers, announced, is_compiled=True)
        self.name, self._setting = name, Setting(self.copies)
        self._values: dict[int, tuple[Tensor, Value]] = {}  # by the id of the tensor that each one equals

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self:
            return function(*arguments)

    def _value_of(self, tensor: Tensor) -> Value | Tensor:
        return self._values.get(id(tensor), (None, tensor))[1]

    def give_up(self, storage: int, is_stale: Callable[[Value], bool]) -> None:
        for key, (tensor, value) in list(self._values.items()):
            if storage_of(tensor) == storage or is_stale(value):
                del self._values[key]

    def make_real(self, tensor: Tensor, reason: str) -> None:
        if id(tensor) in self._values:
            self.stop(self._values[id(tensor)][1], reason)
            self.give_up(storage_of(tensor), lambda _: False)

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        function, named = as_called(function, arguments, named)
        if function in ABOUT_ITS_FORM:
            return function(*arguments, **named)
        name, written = calls.name_of(function), list(written_by(function, arguments, named))
        found: Any = None
        if name and "out" not in named and self._setting.holds() and not is_transformed():
            with suppress(Unfit, GuardOnDataDependentSymNode):
                given = calls.with_values((tuple(arguments), named), self._value_of)
                found = self.result_of(name, bool(written), function, *given)
        if isinstance(found, Tensor):
            return found
        for each in tensors_in(arguments, named) if found is None else ():
            self.make_real(each, f"`{getattr(function, '__name__', function)}` is applied to it")
        is_opaque = isinstance(function, torch._ops.HigherOrderOperator)  # what it does is hidden from this mode
        for each in tensors_in(arguments, named) if is_opaque else written:
            self.before_edit(each)
        if type(found) is Value and name in (*calls.GATHERS, *calls.PRODUCTS):
            result = evaluation.for_each_edge(found, self.copies)  # whose gradient needs no atomics
        else:
            self.passed_on(name, arguments, named, result := function(*arguments, **named))
        if found is not None:
            values: Any = found.found if type(found) is View else found
            pairs = zip(result, values, strict=True) if type(values) is list else [(result, values)]
            self._values |= {id(tensor): (tensor, value) for tensor, value in pairs}
        return result


def _interpreter() -> Any:
    """What runs the graph that has called a mark, if autograd is tracing that graph, and else None."""
    caller = sys._getframe(2).f_locals.get("self")
    is_tracing = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL)
    return caller if is_tracing and isinstance(caller, Interpreter) else None


@torch.compiler.allow_in_graph
@has_side_effect
def begin(name: str, least_numbers: int, announced: tuple[str, ...]) -> None:
    """`least_numbers` is the limit of an eager call.

    Each later node enters the mode by itself, so that an error cannot leave the mode on torch's stack.
    """
    if (interpreter := _interpreter()) and interpreter not in _modes:
        is_replayed = is_for_a_graph() or torch._inductor.config.triton.cudagraphs
        least_numbers = least_numbers // _REPLAYED_SHARE if is_replayed else least_numbers * _COMPILED_FACTOR
        _modes[interpreter] = mode = _Tracing(name, least_numbers, announced)
        for method in _CALLS:
            setattr(interpreter, method, partial(mode.run, getattr(interpreter, method)))


@torch.compiler.allow_in_graph
@has_side_effect
def end(name: str) -> None:
    if (interpreter := _interpreter()) and _modes[interpreter].name == name:
        SUMMARIES[name] = _modes.pop(interpreter).summary()
        for method in _CALLS:
            delattr(interpreter, method)


@torch.compiler.allow_in_graph
@has_side_effect
def keep(tensor: Tensor) -> None:
    """Marks a tensor that will be real anyway, so that later messages read it and do not work it out again."""
    if (interpreter := _interpreter()) and interpreter in _modes:
        _modes[interpreter].make_real(tensor, "the layer keeps or returns it")
