"""The functions and constants of torch, PyG and other libraries that a step uses, since a user may patch any of them.

A library's function counts once it has run. The library's other data is its own bookkeeping, and counts only if the
user's code has its name.
"""

import gc
import random
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from inspect import isroutine
from io import IOBase
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from autotune_lib.integrations.graphed.lines import is_library
from autotune_lib.integrations.graphed.step_code import Code

VALUES = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, np.generic)
FUNCTIONS = (FunctionType, MethodType, partial, property, staticmethod, classmethod)
_PARTS = ("__code__", "__defaults__", "__kwdefaults__")
_IMMUTABLE = 1 << 8  # among a type's flags


def space_of(owner: Any) -> dict[str, Any]:
    """A class shows only a proxy of its dictionary, and so does an alias such as `list[int]`."""
    return space if isinstance(space := vars(owner), dict) else gc.get_referents(space)[0]


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, (ModuleType, *FUNCTIONS))


def _library_function(value: Any) -> FunctionType | None:
    if isinstance(value, property | staticmethod | classmethod):
        value = value.fget if isinstance(value, property) else value.__func__
    return value if isinstance(value, FunctionType) and is_library(value.__globals__) else None


def _is_from_library(value: Any) -> bool:
    """Whether it is a library's module, class or function. A wrapper is that only if the function inside is too."""
    if isinstance(value, ModuleType):
        return is_library(vars(value))
    if isinstance(value, FUNCTIONS):
        function: Any = _library_function(value)
        return bool(function) and (not hasattr(function, "__wrapped__") or _is_from_library(function.__wrapped__))
    if not (isinstance(value, type) or isroutine(value)):
        return False
    module = sys.modules.get(getattr(value, "__module__", None) or "builtins")
    return module is not None and is_library(vars(module))


def _is_seen_in_use(value: Any) -> bool:
    """A step that writes to a stream or draws a number on the host runs plainly, so their states do not count."""
    generator = value.__self__ if isinstance(value, MethodType) else None
    return isinstance(value, IOBase) or isinstance(generator, random.Random | np.random.RandomState)


class LibraryState:
    """`foreign` has the values in the libraries that may lead to the user's own, such as a patch, with their paths."""

    def __init__(self, code: Code) -> None:
        self._code, self.foreign = code, deque[tuple[str, Any]]()
        self.sized: list[dict[str, Any]] = []  # the namespaces in which a new name would count
        self._paths: dict[tuple[int, str], str] = {}  # by the id of a namespace and a name in it
        self._facts: dict[tuple[int, str], Any] = {}
        self._spaces, self._names = list[dict[str, Any]](), list[str]()
        self._functions, self._parts = list[FunctionType](), list[str]()
        for (_, name), space in code.library_globals.items():
            self._watch(space.get("__name__", ""), space, name)
        for each in (torch.nn.Parameter, *code.library_classes.values()):
            self.add(each)

    def values_now(self) -> Iterator[Any]:
        return chain(map(dict.get, self._spaces, self._names), map(getattr, self._functions, self._parts))

    def change_in(self, later: "LibraryState") -> str:
        """The path of the first value that differs in `later`, or ""."""
        return next((self._paths[key] for key, fact in self._facts.items() if later._facts.get(key) != fact), "")

    def add(self, owner: ModuleType | type) -> None:
        """Takes in a library's class, or a module that the user's code has reached."""
        key = id(space := space_of(owner)), "__dict__"
        if key in self._facts or (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE):
            return
        if isinstance(owner, type):
            names = [name for name, each in space.items() if name in self._code.names or _is_code(each)]
        else:
            computes = self._code.computes_names
            names = [name for name, each in space.items() if name in self._code.lines or (computes and self._ran(each))]
        self._paths[key], self._facts[key] = f"{owner.__name__}.__dict__", names
        self.sized.append(space)
        for name in names:
            self._watch(owner.__name__, space, name)
        for base in owner.__bases__ if isinstance(owner, type) else ():
            if _is_from_library(base):
                self.add(base)
            else:
                self.foreign.append((base.__name__, base))

    def add_skipped_by(self, layer: torch.nn.Module) -> None:
        """Takes in the functions that an accelerated layer's kernels stand in for, though they never run."""
        for owner, name, _ in getattr(type(layer), "skipped_code", lambda _: ())(layer):
            if holder := next((each for each in getattr(owner, "__mro__", [owner]) if name in vars(each)), None):
                self._watch(holder.__name__, space_of(holder), name, is_skipped=True)

    def _ran(self, value: Any) -> bool:
        """Whether it is a function that has run, or a class with such a method."""
        methods = vars(value).values() if isinstance(value, type) else [value]
        return any(isinstance(each, FunctionType) and each.__code__ in self._code.seen for each in methods)

    def _counts(self, name: str, value: Any) -> bool:
        if function := _library_function(value):
            return function.__code__ in self._code.seen
        is_constant = isinstance(value, VALUES) and (name.isupper() or not name.startswith("_"))
        return _is_code(value) or name in self._code.lines or (is_constant and not self._code.assigns(name))

    def _watch(self, owner: str, space: dict[str, Any], name: str, is_skipped: bool = False) -> None:
        value, key, path = space.get(name), (id(space), name), f"{owner}.{name}"
        if key in self._facts or not (is_skipped or self._counts(name, value)):
            return
        self._spaces.append(space)
        self._names.append(name)
        self._paths[key] = path
        self._facts[key] = (type(value), repr(value)) if isinstance(value, VALUES) else [id(value)]
        if function := _library_function(value):
            self._parts += (parts := [each for each in _PARTS if getattr(function, each)])
            self._functions += [function] * len(parts)
            self._facts[key] += [id(getattr(function, each)) for each in parts]
            for keyword in (defaults := function.__kwdefaults__ or {}):
                self._watch(path, defaults, keyword)
        if isinstance(value, ModuleType) and name not in self._code.lines:
            return
        if not (_is_from_library(value) or _is_seen_in_use(value) or isinstance(value, VALUES)):
            self.foreign.append((path, value))
        elif isinstance(value, ModuleType | type) and name in self._code.lines:
            self.add(value)
