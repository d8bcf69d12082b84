"""The Python values that a step can read. A replay runs no Python, so it is right only while they stay the same.

They are found by a walk from the step's closure, its arguments and the globals of the code that it runs. An object's
attribute counts if any of that code has its name, or if the user's code can compute a name.
"""

import array
import ctypes
import gc
import mmap
import random
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, MappingView, Sized
from contextvars import ContextVar
from itertools import chain
from multiprocessing.managers import BaseProxy
from operator import attrgetter, is_
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from autotune_lib.integrations.graphed.library_state import FUNCTIONS, VALUES, LibraryState, space_of
from autotune_lib.integrations.graphed.lines import is_library
from autotune_lib.integrations.graphed.step_code import Code

STEPPERS = (Optimizer, LRScheduler)
_CONTAINERS = (list, tuple, set, frozenset, deque)
_HIDDEN = (
    Iterator,
    np.ndarray,
    attrgetter,
    BaseProxy,
    *(bytearray, array.array, mmap.mmap),  # whose subclasses have a `__dict__`, though their items are not in it
    *(ctypes._SimpleCData, ctypes.Array, ctypes.Structure),
    ContextVar,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    torch.Generator,
)
# Objects from these modules count only by their identity, unless they are torch modules.
_CLOSED = ("torch._", "torch.fx", "torch_geometric.inspector", "logging", "typing", "autotune_lib")
_NOTES = ("last_obstacle", "last_work", "last_trace")  # which a layer's calls set only for `at.layers`
_MOST_VALUES = 200_000
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_SETTINGS = tuple(map(attrgetter, ("requires_grad", "dtype", *_HOOKS)))
_PLACEMENT = (Tensor.data_ptr, attrgetter("shape"), Tensor.stride)


class PythonState:
    """`facts` describe each value by its path. `hidden` is the path of one whose state cannot be watched, if any."""

    def __init__(self, roots: dict[str, Any], code: Code, is_in_graph: Callable[[Optimizer], bool]) -> None:
        self._code, self._is_in_graph = code, is_in_graph
        self.facts, self.tensors, self.hidden = dict[str, Any](), list[Tensor](), ""
        self.modules: list[torch.nn.Module] = []
        self._paths: dict[int, str] = {}
        self._kept: list[Any] = []  # so that no id is used again
        self._containers, self._keyed, self._sized = list[Any](), list[Any](), list[Any]()
        self._spaces, self._keys = list[dict[str, Any]](), list[str]()
        self._objects, self._owners, self._classes = list[Any](), list[Any](), list[type]()
        self._functions: set[CodeType] = set()
        self._libraries = LibraryState(code)
        left = deque((code.roots() | roots).items())
        for (_, name), space in code.globals.items():
            left += self._named("", space, [name])
        while (left or self._libraries.foreign) and not self.hidden:
            path, value = (left or self._libraries.foreign).popleft()
            left += self._visit(path + "'" * (path in self.facts) * len(self.facts), value)
            self.hidden = self.hidden or path * (len(self.facts) + len(left) > _MOST_VALUES)
        inner = {each for own in code.own for each in own.co_consts if isinstance(each, CodeType)}
        for unreached in (code.own & code.latest) - self._functions - inner:
            self.hidden = self.hidden or next((name for name in unreached.co_freevars if name != "__class__"), "")
        self._sized += self._libraries.sized
        self._dense = list(filter(_has_address, self.tensors))
        self._values, self._numbers = self._values_now(), self._numbers_now()

    def _values_now(self) -> list[Any]:
        named, of_tensors = map(dict.get, self._spaces, self._keys), [map(each, self._dense) for each in _SETTINGS]
        kinds = map(type, self._objects), map(vars, self._owners), map(attrgetter("__mro__"), self._classes)
        others = chain(*self._keyed, named, *of_tensors, *kinds, self._libraries.values_now())
        return [*gc.get_referents(*self._containers), *others]

    def _numbers_now(self) -> list[Any]:
        return [*map(len, self._sized), *chain(*(map(each, self._dense) for each in _PLACEMENT))]

    def holds(self) -> bool:
        """Whether nothing has changed. It takes microseconds, and may miss that a new container equals the old one."""
        now, before = self._values_now(), self._values
        if len(now) != len(before) or not (all(map(is_, now, before)) or all(map(_is_same, now, before))):
            return False
        return self._numbers_now() == self._numbers

    def change_in(self, later: "PythonState") -> str:
        """The path of the first value that differs in `later`, or ""."""
        own = (path for path, fact in self.facts.items() if later.facts.get(path) != fact)
        return next(own, "") or self._libraries.change_in(later._libraries)

    def _named(self, path: str, space: dict[str, Any], names: Iterable[str]) -> list[tuple[str, Any]]:
        self._keys += (names := list(names))
        self._spaces += [space] * len(names)
        return [(f"{path}.{name}".lstrip("."), space.get(name)) for name in names]

    def _attributes(self, path: str, owner: Any, skipped: Iterable[str] = ()) -> list[tuple[str, Any]]:
        if not hasattr(owner, "__dict__"):
            return []
        if (space := space_of(owner)) is vars(owner):
            self._owners.append(owner)
        names = [name for name, each in space.items() if name not in skipped and self._may_read(owner, name, each)]
        self.facts[f"{path}.__dict__"] = names
        self._sized.append(space)
        return self._named(path, space, names)

    def _may_read(self, owner: Any, name: Any, value: Any) -> bool:
        if name in (self._code.lines if isinstance(owner, Tensor) else self._code.names):
            return True
        if str(name).startswith("__"):  # a method such as `__call__` runs though no code has its name
            return isinstance(value, FUNCTIONS)
        if isinstance(owner, torch.nn.Module) and callable(value):  # as a function in PyG's `Sequential`
            return True
        if isinstance(owner, torch.nn.ParameterDict | torch.nn.ParameterList):  # whose items are attributes
            return True
        is_import = isinstance(owner, ModuleType) and isinstance(value, ModuleType)
        return self._code.computes_names and not (is_import or isinstance(owner, Tensor))

    def _visit(self, path: str, value: Any) -> list[tuple[str, Any]]:
        """Notes a value, and returns those that it leads to."""
        if isinstance(value, VALUES):
            self.facts[path] = type(value), repr(value)
            return []
        if (first := self._paths.setdefault(id(value), path)) != path:
            self.facts[path] = first if isinstance(value, dict | list) else id(value)
            return []
        self._kept.append(value)
        if isinstance(value, (dict, *_CONTAINERS)):
            self._containers.append(value)
            self._keyed += [value] if isinstance(value, dict) and value else []
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            items = [(f"{path}[{key if isinstance(key, VALUES) else id(key)!r}]", each) for key, each in pairs]
            self.facts[path] = type(value), [each for each, _ in items]
            is_plain = type(value).__module__ in ("builtins", "collections")
            return items if is_plain else items + self._class_of(path, value) + self._attributes(path, value)
        self.facts[path] = id(value)
        if isinstance(value, Tensor):
            if is_lazy(value):
                self._containers.append(value)  # which shows the change of its class
                return []
            self.tensors.append(value)
            hooks = [(f"{path}.{name}", getattr(value, name)) for name in _HOOKS if getattr(value, name) is not None]
            placement = [each(value) for each in _PLACEMENT if _has_address(value)]
            self.facts[path] = id(value), placement, value.dtype, value.requires_grad, len(hooks)
            kind = [] if type(value) in (Tensor, torch.nn.Parameter) else self._class_of(path, value)
            return hooks + kind + (self._attributes(path, value) if vars(value) else [])
        if isinstance(value, weakref.ref):
            return [(f"{path}()", value())]
        if isinstance(value, MappingProxyType | MappingView) and not hasattr(value, "__dict__"):
            return [(f"{path}.mapping", each) for each in gc.get_referents(value)]
        if hasattr(type(value), "cache_info"):  # a function whose results are cached
            return [(f"{path}.cached", each) for each in gc.get_referents(value) if each is not vars(value)]
        if isinstance(value, FUNCTIONS):
            return self._of_function(path, value)
        return self._of_object(path, value)

    def _of_function(self, path: str, function: Any) -> list[tuple[str, Any]]:
        if isinstance(function, MethodType):
            if isinstance(function.__self__, STEPPERS) and function.__name__ == "step":
                self.hidden = path
            return [(f"{path}.self", function.__self__), (f"{path}.__func__", function.__func__)]
        parts = ("__wrapped__", "func", "args", "keywords", "fget")
        found = [(f"{path}.{name}", getattr(function, name)) for name in parts if hasattr(function, name)]
        if isinstance(function, FunctionType) and (code := function.__code__) in self._code.own:
            self._functions.add(code)
            self._containers += (function, *(cells := function.__closure__ or ()))
            self.facts[f"{path}.__code__"] = code
            found += [(name, _contents(cell)) for name, cell in zip(code.co_freevars, cells, strict=True)]
            found += zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
            found += (function.__kwdefaults__ or {}).items()
            found += self._attributes(path, function)
        return found

    def _of_object(self, path: str, value: Any) -> list[tuple[str, Any]]:
        kind = value if isinstance(value, type) else type(value)
        module = value if isinstance(value, ModuleType) else sys.modules.get(kind.__module__)
        is_own = module is None or not is_library(vars(module))
        if isinstance(value, ModuleType | type) and not is_own:
            self._libraries.add(value)
            return []
        if isinstance(value, ModuleType):
            return self._attributes(path, value)
        if isinstance(value, type):
            self._classes.append(value)
            self.facts[f"{path}.__mro__"] = value.__mro__
            bases = [(f"{path}.{each.__name__}", each) for each in value.__bases__]
            return self._attributes(path, value) + bases + self._class_of(path, value)
        is_parallel = isinstance(value, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel)
        has_slots, has_dict = hasattr(kind, "__slots__"), hasattr(value, "__dict__")
        keeps_state_in_c = (is_own or isinstance(value, Sized)) and not (has_dict or has_slots)
        if isinstance(value, _HIDDEN) or is_parallel or keeps_state_in_c or _is_torchscript(kind):
            self.hidden = path
        if kind.__module__.startswith(_CLOSED) and not isinstance(value, torch.nn.Module):
            return []
        found = self._class_of(path, value)
        if not has_dict and isinstance(owner := getattr(value, "__self__", None), (dict, *_CONTAINERS, Iterator)):
            found.append((f"{path}.self", owner))
        if is_own and has_slots:
            self._containers.append(value)
            members = (pair for each in kind.__mro__ for pair in vars(each).items())
            slots = (name for name, each in members if isinstance(each, MemberDescriptorType))
            found += [
                (f"{path}.{name}", getattr(value, name, None)) for name in slots if self._may_read(value, name, None)
            ]
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            self._libraries.add_skipped_by(value)
        if isinstance(value, Optimizer):
            return found + self._of_optimizer(path, value)
        return found + self._attributes(path, value, skipped=_NOTES)

    def _class_of(self, path: str, value: Any) -> list[tuple[str, Any]]:
        self._objects.append(value)
        self.facts[f"type({path})"] = type(value)
        return [(f"{path}.__class__", type(value))]

    def _of_optimizer(self, path: str, optimizer: Optimizer) -> list[tuple[str, Any]]:
        """An optimizer that steps outside the graph reads its own settings and state anew each time."""
        found = self._attributes(path, optimizer, skipped=("state", "param_groups", "defaults"))
        if self._is_in_graph(optimizer) or not self._code.lines.keys().isdisjoint(("state", "param_groups")):
            return found + self._named(path, vars(optimizer), ("param_groups", "state"))
        self._named(path, vars(optimizer), ["param_groups"])  # loading a checkpoint replaces that list
        self._sized.append(groups := optimizer.param_groups)
        self.facts[f"{path}.param_groups"] = len(groups)
        for place, group in enumerate(groups):
            found += self._named(f"{path}[{place}]", group, ["params"])
        return found


def _is_torchscript(kind: type) -> bool:
    """Neither the operations nor the attributes of such a function or module pass through Python."""
    return any(each.__name__.startswith("Script") and each.__module__.startswith("torch") for each in kind.__mro__)


def _has_address(tensor: Tensor) -> bool:
    return torch._C._has_storage(tensor) and tensor.layout is torch.strided and not tensor.is_nested


def _contents(cell: CellType) -> Any:
    return next(iter(gc.get_referents(cell)), None)


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and repr(one) == repr(other))
