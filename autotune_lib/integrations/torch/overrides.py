"""Makes a mode or a tensor subclass run the call that was made. torch.compile traces this file.

A function of torch reports itself as whatever its name holds now. That may be a user's patch which has just called it,
and which would take effect twice if it were called again. Some also leave an argument out, as `l1_loss` does `weight`.
"""

import sys
from collections.abc import Callable
from functools import cache, partialmethod
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame
from torch.overrides import handle_torch_function

_COMPILED = {BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType}
_HANDLING = handle_torch_function.__code__
_SKIP = eval_frame._FrameAction.SKIP
_Function = TypeVar("_Function", bound=Callable[..., Any])


def never_compiled_alone(function: _Function) -> _Function:
    """torch.compile may trace it as a part of a program, but leaves it and all it calls to Python anywhere else.

    As a program of its own, a `__torch_function__` would run the graph of one tensor method for another.
    """
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP))
    return function


def as_called(function: Any, args: Any, kwargs: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """Returns the function that was really called, and all its keywords. Call it straight from `__torch_function__`."""
    kwargs = kwargs or {}
    if torch.compiler.is_dynamo_compiling():  # which cannot follow the `super()` in that method
        return torch.unflatten if function is torch.Tensor.unflatten else function, kwargs
    caller: Any = sys._getframe(2)
    if caller.f_code is not _HANDLING:
        return function if _is_torchs(function) else _method_under(function), kwargs
    called, code = caller.f_back, caller.f_back.f_code
    if code.co_freevars or not _is_in_torch(called.f_globals):
        return function, kwargs
    if getattr(function, "__code__", None) is not code:
        has_its_name = any(space.get(code.co_name) is function for space in (called.f_globals, vars(torch.Tensor)))
        if has_its_name or not _is_torchs(function):
            function = _function_of(code, called.f_globals["__name__"])
    keywords = code.co_varnames[min(len(args), code.co_argcount) : code.co_argcount + code.co_kwonlyargcount]
    return function, kwargs | {name: called.f_locals[name] for name in keywords if name not in kwargs}


def _is_in_torch(namespace: dict[str, Any]) -> bool:
    return f"{namespace.get('__name__')}.".startswith("torch.")


def _is_torchs(function: Any) -> bool:
    """A wrapper can take over a function's names, but not its globals."""
    if type(function) is not FunctionType:
        return type(function) in _COMPILED or type(function).__module__.startswith("torch._")
    inner = getattr(function, "__wrapped__", None)
    return _is_in_torch(function.__globals__) and (type(inner) is not FunctionType or _is_torchs(inner))


def _method_under(patch: Any) -> Any:
    """A `partialmethod` gives a new function at each lookup, which holds it as an attribute."""
    held = [patch, *(each for each in getattr(patch, "__dict__", {}).values() if isinstance(each, partialmethod))]
    name = next((name for name, each in vars(torch.Tensor).items() for one in held if each is one), "")
    return getattr(torch._C.TensorBase, name, patch)


@cache
def _function_of(code: CodeType, module: str) -> FunctionType:
    return FunctionType(code, vars(sys.modules[module]))
