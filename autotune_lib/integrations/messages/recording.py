"""A mode of torch in which a gather of wide rows gives a lazy tensor, and a scatter runs what was done to it.

The layer's own code runs, and PyG's, so whatever those do stays right. Only the tensors for each edge are not made.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from autotune_lib.generators.messages.kernels import EDGE
from autotune_lib.gpu.arrays import HOST
from autotune_lib.integrations.messages import calls, evaluation, rules
from autotune_lib.integrations.messages.calls import bound
from autotune_lib.integrations.messages.elementwise import RULES
from autotune_lib.integrations.messages.evaluation import Copies
from autotune_lib.integrations.messages.launches import DTYPES
from autotune_lib.integrations.messages.lazy import ABOUT_ITS_FORM, Lazy, Setting, State, exchange, made_real
from autotune_lib.integrations.messages.sides import Sides
from autotune_lib.integrations.messages.values import Unfit, Value, of_tensor, without
from autotune_lib.integrations.torch.functions import tensors_in
from autotune_lib.integrations.torch.operator import is_traced, is_transformed
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.programs.grouping import MOST_EDGES

LEAST_WIDTH = 8  # torch's own operations are quick enough on narrower rows
_APPLY = torch.autograd.Function.apply.__code__
_REDUCTIONS = {"sum": "sums", "amax": "maxima", "amin": "minima"}
_MOST_WIDTH = 2**20


class _Active(threading.local):
    recording: "Recording | None" = None


def _storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if rules.is_plain(tensor) and torch._C._has_storage(tensor) else 0


def _settled(given: Any) -> Any:
    """The real tensor of a lazy one that has been worked out."""
    if type(given) is Lazy:
        return given.state.for_this_use() if given.state.is_worked_out else given
    return type(given)(map(_settled, given)) if type(given) in (list, tuple) else given


class Recording(TorchFunctionMode):
    """Lazy tensors that outlive it are worked out at its end."""

    active = _Active()

    def __init__(self, least_numbers: int) -> None:
        """A tensor for each edge is lazy if it would have so many numbers."""
        super().__init__()
        self._least_numbers, self._setting = least_numbers, Setting()
        self._copies = self._setting.copies
        self._sides: dict[tuple[int, torch.device], Sides] = {}
        self._states, self._zeros = weakref.WeakSet[State](), weakref.WeakValueDictionary[int, Tensor]()
        self.fused: dict[str, None] = {}  # what has run on generated kernels
        self.stopped: dict[str, None] = {}  # what has made a tensor for each edge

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
        self._setting.keep_linked(self._copies)
        return result

    def _note(self, state: State, reason: str) -> None:
        if not state.is_worked_out and state.value.width >= LEAST_WIDTH:
            self.stopped[reason] = None

    def make_real(self, state: State, reason: str, copies: Copies | None = None) -> None:
        self._note(state, reason)
        state.real(copies)

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        if torch.compiler.is_dynamo_compiling() or function in ABOUT_ITS_FORM:
            return function(*arguments, **named)
        if sys._getframe(1).f_code is _APPLY and not self._setting.is_in_a_function:
            with torch._C.DisableTorchFunctionSubclass():  # autograd is tidying up a lazy tensor that it has edited
                return function(*arguments, **named)
        (name, edits), first = calls.name_of(function), arguments[0] if arguments else None
        arguments = _settled(tuple(arguments))
        named = {key: _settled(each) for key, each in named.items()}
        states = [each.state for each in tensors_in(arguments, named) if type(each) is Lazy]
        edits = edits or bool(named.get("inplace"))
        if name and "out" not in named and self._setting.holds() and not (is_traced() or is_transformed()):
            with suppress(Unfit):
                result = self._recorded(name, edits, bool(states), function, arguments, named)
                for each in states if name not in calls.WITHOUT_ARITHMETIC else ():
                    if each.owner() is not result:
                        each.bypass()
                return result
        for each in states:
            self._note(each, f"`{getattr(function, '__name__', function)}` is applied to it")
        arguments, named = made_real((arguments, named))
        if edits or "out" in named:
            given = [*arguments, *named.values()]
            self._before_edit([named.get("out"), given if hasattr(function, "_schema") or not arguments else given[0]])
        result = function(*arguments, **named)
        for each in tensors_in(arguments, named) if self._zeros else ():  # a view could be edited unseen
            self._zeros.pop(id(each), None)
        if name in ("zeros", "new_zeros"):
            self._zeros[id(result)] = result
        return first if edits and type(first) is Lazy and result is arguments[0] else result

    def _before_edit(self, given: Any) -> None:
        """Works out the lazy tensors that read what is about to change."""
        for tensor in tensors_in(given):
            self._zeros.pop(id(tensor), None)
            if not (storage := _storage_of(tensor)):
                continue
            stale = [key for key, each in self._sides.items() if each.reads(storage)]
            for state in list(self._states):
                if stale or state.value.reads(storage):
                    self.make_real(state, "an operand is edited in place", Copies(of_all=True))
            self._setting.keep_linked(Copies(of_all=True), storage)
            self._copies.forget(storage)
            for key in stale:
                del self._sides[key]

    def _lazy(self, value: Value, base: State | None = None, replay: Any = None) -> Lazy:
        self._states.add(state := State(value, self._setting, base, replay))
        return state.lazy()

    def _recorded(self, name: str, edits: bool, has_lazies: bool, function: Any, arguments: Any, named: Any) -> Any:
        first = arguments[0] if arguments else None
        if name in calls.SCATTERS:
            return self._scattered(name, edits, *bound(name, arguments, named))
        if not has_lazies:
            return self._without_lazies(name, function, arguments, named)
        if name in RULES:
            value = rules.elementwise(RULES[name], function, arguments, named)
            return self._edited(first, value) if edits else self._lazy(value)
        if name in ("cat", "concat", "concatenate", "stack"):
            tensors, dim = bound("cat", arguments, named)
            return self._lazy(rules.concatenation(tensors, dim, name == "stack"))
        if name in ("expand_as", "view_as", "reshape_as") and not named:
            shape = arguments[1].state.value.shape if type(arguments[1]) is Lazy else arguments[1].shape
            return self.__torch_function__(getattr(Tensor, name.removesuffix("_as")), (), (first, shape))
        if type(first) is not Lazy or edits:
            raise Unfit
        return self._of_lazy(first, name, function, arguments[1:], named)

    def _without_lazies(self, name: str, function: Any, arguments: Any, named: Any) -> Any:
        if name == "index_select":
            return self._gathered(*bound(name, arguments, named))
        if name == "embedding" and function is torch.nn.functional.embedding and len(arguments) == 2:
            if all(each is None or each is False for key, each in named.items() if key != "norm_type"):
                return self._gathered(arguments[1], 0, arguments[0])
        elif name == "getitem" and self._is_worth_gathering(arguments[0], 0, ids := arguments[1]):
            return self._gathered(arguments[0], 0, torch.where(ids < 0, ids + len(arguments[0]), ids))
        raise Unfit

    def _of_lazy(self, lazy: Lazy, name: str, function: Any, others: Any, named: Any) -> Any:
        state, value = lazy.state, lazy.state.value

        def call(tensor: Tensor) -> Any:
            return function(tensor, *others, **named)

        if name in calls.FRESH or name in calls.CASTS:
            return self._like_or_cast(lazy, name, function, others, named)
        if name in ("linear", "matmul"):
            _, weight, bias = bound(name, (lazy, *others), named)
            weight = weight.t() if name == "matmul" and rules.is_plain(weight) and weight.dim() == 2 else weight
            if isinstance(product := rules.linear(value, weight, bias, self._copies), Tensor):
                return self._noted("sums over features", product)
            if product.width >= LEAST_WIDTH and any(each.place == EDGE for each in product.leaves()):
                self.stopped["`linear` is applied to the edges' own features"] = None
            return self._noted("products on the nodes", product)
        if name in ("sum", "mean"):
            _, dims, keepdim = bound("sum", (lazy, *others), named)
            dtype = function(rules.stand_in(lazy), 0).dtype
            return self._noted(
                "sums over features", rules.sum_over(value, dims, keepdim, name == "mean", dtype, self._copies)
            )
        if name == "dropout" and function is torch.nn.functional.dropout and not (named["p"] and named["training"]):
            return lazy
        if name == "detach":
            pieces = tuple(each.mapped(Tensor.detach, each.features) for each in value.pieces)
            return self._lazy(value._replace(pieces=pieces), state, call)
        if (
            name not in (*calls.RESHAPES, *calls.SLICES)
            or list(tensors_in(others, named))
            or (name == "getitem" and not calls.is_basic(others[0]))
        ):
            raise Unfit
        if not isinstance(found := (rules.reshaping if name in calls.RESHAPES else rules.slicing)(value, call), list):
            return self._lazy(found, state, call)
        return tuple(self._lazy(each, state, lambda real, at=at: call(real)[at]) for at, each in enumerate(found))

    def _like_or_cast(self, lazy: Lazy, name: str, function: Any, others: Any, named: Any) -> Any:
        if name in calls.FRESH and any(type(each) is Lazy for each in tensors_in(others, named)):
            raise Unfit
        given = rules.stand_in(lazy)
        found = function(given, *(map(rules.stand_in, others) if name in calls.CASTS else others), **named)
        if name == "new_zeros":
            self._zeros[id(found)] = found
        if name in calls.FRESH:
            return found
        if found.dtype not in DTYPES or found.device != given.device:
            raise Unfit
        return lazy if found is given else self._lazy(rules.cast(lazy.state.value, found.dtype))

    def _noted(self, work: str, found: Value | Tensor) -> Tensor:
        self.fused[work] = None
        return found if isinstance(found, Tensor) else self._lazy(found)

    def _edited(self, target: Any, value: Value) -> Lazy:
        if type(target) is not Lazy or not target.state.is_alone or value.shape != target.state.value.shape:
            raise Unfit
        edited = self._lazy(value._replace(dtype=target.state.value.dtype))
        target.state.owner, edited.state.owner = edited.state.owner, target.state.owner
        exchange(target, edited, Lazy)
        return target

    def _is_worth_gathering(self, source: Any, dim: Any, ids: Any) -> bool:
        if not (rules.is_plain(source) and source.dtype in DTYPES and isinstance(dim, int)):
            return False
        if not (isinstance(ids, Tensor) and ids.dtype in (torch.int32, torch.int64) and ids.dim() == 1):
            return False
        if not -source.dim() <= dim < source.dim() or not source.numel() or ids.device != source.device:
            return False
        width, edges = source.numel() // source.shape[dim], len(ids)
        fits = 1 < edges <= MOST_EDGES and source.shape[dim] <= MOST_EDGES and width <= _MOST_WIDTH
        return fits and width >= LEAST_WIDTH and edges * width >= self._least_numbers and gpu_of(source.device) != HOST

    def _side_of(self, ids: Tensor, rows: int) -> tuple[Sides, int]:
        ids = ids.as_tensor() if hasattr(ids, "as_tensor") else ids  # as PyG's Index has
        if not rules.is_plain(ids):
            raise Unfit
        if (key := (len(ids), ids.device)) not in self._sides:
            self._sides[key] = Sides(ids, len(ids))
        return self._sides[key], self._sides[key].number_of(ids, rows)

    def _gathered(self, source: Any, dim: Any, ids: Any) -> Lazy:
        if not self._is_worth_gathering(source, dim, ids):
            raise Unfit
        return self._lazy(of_tensor(source, dim % source.dim(), *self._side_of(ids, source.shape[dim])))

    def _scattered(
        self, name: str, edits: bool, target: Any, dim: Any, index: Any, source: Any, *settings: Any
    ) -> Tensor:
        reduce, with_target = settings or ("sum", True)
        is_zero = id(target) in self._zeros and not target.requires_grad
        if not (
            isinstance(index, Tensor) and isinstance(dim, int) and isinstance(source, Tensor) and rules.is_plain(target)
        ):
            raise Unfit
        if reduce not in _REDUCTIONS or not (with_target if reduce == "sum" else is_zero and not with_target):
            raise Unfit
        shape, rank = tuple(source.shape), target.dim()
        if not -rank <= dim < rank or (source.dtype, source.device, len(shape)) != (target.dtype, target.device, rank):
            raise Unfit
        dim %= rank
        ids = index if name == "index_add" else calls.ids_along(index, shape, dim)
        if (
            without(shape, dim) != without(target.shape, dim)
            or not self._is_worth_gathering(target, dim, ids)
            or len(ids) != shape[dim]
        ):
            raise Unfit
        sides, side = self._side_of(ids, target.shape[dim])
        if type(source) is not Lazy and not rules.is_plain(source):
            raise Unfit
        value = source.state.value if type(source) is Lazy else of_tensor(source, dim, sides)
        if value.sides is not sides or value.axis != dim:
            raise Unfit
        found = evaluation.reduced(value, side, reduce, self._copies)
        self.fused[_REDUCTIONS[reduce] + " over each node's edges"] = None
        if not edits:
            return found.clone(memory_format=torch.contiguous_format) if is_zero else target + found
        self._before_edit(target)
        return target.copy_(found) if is_zero else target.add_(found)
