"""What a call of torch gives when gathered rows are values: another value, or a tensor that our kernels work out."""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from autotune_lib.generators.messages.kernels import EDGE, NUMBER
from autotune_lib.generators.messages.terms import with_leaves
from autotune_lib.gpu.arrays import HOST
from autotune_lib.integrations.messages import calls, evaluation, rules, tuned
from autotune_lib.integrations.messages.calls import bound
from autotune_lib.integrations.messages.elementwise import RULES
from autotune_lib.integrations.messages.evaluation import Copies
from autotune_lib.integrations.messages.launches import DTYPES
from autotune_lib.integrations.messages.sides import Sides, usual
from autotune_lib.integrations.messages.values import Leaf, Unfit, Value, fixed, of_tensor, without
from autotune_lib.integrations.torch.functions import storage_of, tensors_in
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.programs.grouping import MOST_EDGES

LEAST_WIDTH = 8  # torch's own operations are quick enough on narrower rows
SQUARES = "squares"  # among the reductions that a layer announces, the sum of the messages' squares
_REDUCTIONS = {"sum": "sums", "amax": "maxima", "amin": "minima"}
_MOST_WIDTH = 2**20


class View(NamedTuple):
    """One or several values that share the memory of a call's first argument. `call` makes them from a real tensor."""

    found: Value | list[Value]
    call: Callable[[Tensor], Any]


def _identity(value: Value, side: int, reduce: str) -> Hashable:
    def of_leaf(leaf: Leaf) -> Hashable:
        return repr(leaf.operand) if leaf.place == NUMBER else frozenset([(id(leaf.operand), leaf.version, leaf.place)])

    pieces = tuple([(with_leaves(each.term, of_leaf), each.features) for each in value.pieces])
    return pieces, value.features, value.axis, value.cut, value.dtype, value.sides, side, reduce


def _squared(value: Value) -> Value:
    return value._replace(pieces=tuple(each._replace(term=("*", each.term, each.term)) for each in value.pieces))


class Fusing(TorchFunctionMode):
    """A mode of torch for one call of `propagate`. A subclass tells which tensors stand for values."""

    def __init__(self, least_numbers: int, announced: Sequence[str], is_compiled: bool) -> None:
        """Gathered rows become a value if they have so many numbers. The `announced` reductions share one launch."""
        super().__init__()
        self._least_numbers, self._announced, self._is_compiled = least_numbers, announced, is_compiled
        self.copies = Copies(of_all=is_compiled)  # the compiler drops those that it does not need
        self._sides: dict[Hashable, Sides] = {}
        self._zeros = weakref.WeakValueDictionary[int, Tensor]()
        self._ahead: dict[Hashable, tuple[Value, Tensor]] = {}  # reductions that have run before their call
        self.fused: dict[str, None] = {}  # what has run on our kernels
        self.is_small = False  # whether a gather has had too few numbers
        self.stopped: dict[str, None] = {}  # what has made a tensor for each edge

    def stop(self, value: Value, reason: str) -> None:
        if value.width >= LEAST_WIDTH:
            self.stopped[reason] = None

    def summary(self) -> tuple[str, str]:
        """Why nothing has been fused, or else what has."""
        stopped = " and ".join(self.stopped)
        stopped = stopped and f"a tensor for each edge is made where {stopped}"
        if not (self.fused or stopped) and self.is_small:
            return "the graph is small, so torch's operations cost less", ""
        if not self.fused:
            return stopped or "it gathers and scatters no wide rows", ""
        return "", "; ".join(filter(None, [f"fused {', '.join(self.fused)}", stopped]))

    def passed_on(self, name: str, arguments: Any, named: Any, result: Any) -> None:
        """Notes a call that torch has run."""
        for each in tensors_in(arguments, named) if self._zeros else ():  # a view could be edited unseen
            self._zeros.pop(id(each), None)
        if name in ("zeros", "new_zeros"):
            self._zeros[id(result)] = result

    def give_up(self, storage: int, is_stale: Callable[[Value], bool]) -> None:
        """Leaves no tensor that stands for a stale value, which cannot be worked out once the storage has changed."""
        raise NotImplementedError

    def before_edit(self, tensor: Tensor) -> None:
        self._zeros.pop(id(tensor), None)
        if not (storage := storage_of(tensor)):
            return
        stale = [self._sides.pop(key) for key, each in list(self._sides.items()) if each.reads(storage)]

        def is_stale(value: Value) -> bool:
            return value.sides in stale or value.reads(storage)

        self._ahead = {key: each for key, each in self._ahead.items() if not is_stale(each[0])}
        self.give_up(storage, is_stale)
        self.copies.forget(storage)

    def result_of(self, name: str, edits: bool, function: Any, arguments: Any, named: Any) -> Value | View | Tensor:
        """Takes values among the arguments, or raises Unfit. With `edits`, the result is the first one's new value."""
        first = arguments[0] if arguments else None
        if name in calls.SCATTERS:
            return self._scattered(name, edits, *bound(name, arguments, named))
        if not calls.has_values([*arguments, *named.values()]):
            return self._without_values(name, function, arguments, named)
        if edits and (name not in RULES or type(first) is not Value):
            raise Unfit
        if name in RULES:
            value = rules.elementwise(RULES[name], function, arguments, named)
            return value._replace(dtype=arguments[0].dtype) if edits else value
        if name in ("cat", "concat", "concatenate", "stack"):
            tensors, dim = bound("cat", arguments, named)
            return rules.concatenation(tensors, dim, name == "stack")
        if name in ("expand_as", "view_as", "reshape_as") and not named:
            name = name.removesuffix("_as")
            function, arguments = getattr(Tensor, name), (first, arguments[1].shape)
            if type(first) is not Value:
                return function(*arguments)
        if type(first) is not Value:
            raise Unfit
        return self._of_value(first, name, function, arguments[1:], named)

    def _without_values(self, name: str, function: Any, arguments: Any, named: Any) -> Value | Tensor:
        if name == "index_select":
            return self._gathered(*bound(name, arguments, named))
        if name == "embedding" and function is torch.nn.functional.embedding and len(arguments) == 2:
            if all(each is None or each is False for key, each in named.items() if key != "norm_type"):
                return self._gathered(arguments[1], 0, arguments[0])
        elif name == "getitem" and self._is_worth_gathering(arguments[0], 0, ids := arguments[1]):
            return self._gathered(arguments[0], 0, torch.where(ids < 0, ids + arguments[0].shape[0], ids))
        elif name == "sparse_mm" and len(arguments) == 2 and not named and not self._is_compiled:
            return self._noted("a product with a sparse tensor", tuned.product(*arguments))
        raise Unfit

    def _of_value(self, value: Value, name: str, function: Any, others: Any, named: Any) -> Value | View | Tensor:
        def call(tensor: Tensor) -> Any:
            return function(tensor, *others, **named)

        if name in calls.FRESH or name in calls.CASTS:
            return self._like_or_cast(value, name, function, others, named)
        if name in calls.PRODUCTS:
            _, weight, bias = bound(name, (value, *others), named)
            weight = weight.t() if name == "matmul" and rules.is_plain(weight) and weight.dim() == 2 else weight
            if isinstance(product := rules.linear(value, weight, bias, self.copies), Tensor):
                return self._noted("sums over features", product)
            if any(each.place == EDGE for each in product.leaves()):
                self.stop(product, "`linear` is applied to the edges' own features")
            return self._noted("products on the nodes", product)
        if name in ("sum", "mean"):
            _, dims, keepdim = bound("sum", (value, *others), named)
            dtype = function(rules.stand_in(value), 0).dtype
            return self._noted(
                "sums over features", rules.sum_over(value, dims, keepdim, name == "mean", dtype, self.copies)
            )
        if name == "dropout" and function is torch.nn.functional.dropout and not (named["p"] and named["training"]):
            return value
        if name == "detach":
            pieces = tuple(each.mapped(Tensor.detach, each.features) for each in value.pieces)
            return View(value._replace(pieces=pieces), call)
        given = [*others, *named.values()]
        if (
            name not in (*calls.RESHAPES, *calls.SLICES)
            or calls.has_values(given)
            or list(tensors_in(given))
            or (name == "getitem" and not calls.is_basic(others[0]))
        ):
            raise Unfit
        return View((rules.reshaping if name in calls.RESHAPES else rules.slicing)(value, call), call)

    def _like_or_cast(self, value: Value, name: str, function: Any, others: Any, named: Any) -> Value | Tensor:
        if calls.has_values([*named.values(), *(others if name in calls.FRESH else ())]):
            raise Unfit
        given = rules.stand_in(value)
        found = function(given, *(map(rules.stand_in, others) if name in calls.CASTS else others), **named)
        if name in calls.FRESH:
            self.passed_on(name, (), {}, found)
            return found
        if found.dtype not in DTYPES or found.device != given.device:
            raise Unfit
        return value if found is given else rules.cast(value, found.dtype)

    def _noted(self, work: str, found: Any) -> Any:
        self.fused[work] = None
        return found

    def _is_worth_gathering(self, source: Any, dim: Any, ids: Any) -> bool:
        if not (rules.is_plain(source) and source.dtype in DTYPES and isinstance(dim, int)):
            return False
        if not (isinstance(ids, Tensor) and ids.dtype in (torch.int32, torch.int64) and ids.dim() == 1):
            return False
        if not -source.dim() <= dim < source.dim() or ids.device != source.device:
            return False
        width = math.prod(fixed(without(source.shape, dim % source.dim())))
        rows, edges = source.shape[dim], ids.shape[0]
        if width < LEAST_WIDTH or not (usual(rows) and usual(edges)):
            return False
        if usual(edges) * width < self._least_numbers:
            self.is_small = True
            return False
        return 1 < edges <= MOST_EDGES and rows <= MOST_EDGES and width <= _MOST_WIDTH and gpu_of(source.device) != HOST

    def _side_of(self, ids: Tensor, rows: int) -> tuple[Sides, int]:
        ids = ids.as_tensor() if hasattr(ids, "as_tensor") else ids  # as PyG's Index has
        if not rules.is_plain(ids):
            raise Unfit
        if (key := (str(ids.shape[0]), ids.device)) not in self._sides:
            self._sides[key] = Sides(ids, self._is_compiled)
        return self._sides[key], self._sides[key].number_of(ids, rows)

    def _gathered(self, source: Any, dim: Any, ids: Any) -> Value:
        if not self._is_worth_gathering(source, dim, ids):
            raise Unfit
        return of_tensor(source, dim % source.dim(), *self._side_of(ids, source.shape[dim]))

    def _scattered(
        self, name: str, edits: bool, target: Any, dim: Any, index: Any, source: Any, *settings: Any
    ) -> Tensor:
        reduce, with_target = settings or ("sum", True)
        is_zero = id(target) in self._zeros and not target.requires_grad
        if not (isinstance(index, Tensor) and isinstance(dim, int) and rules.is_plain(target)):
            raise Unfit
        if reduce not in _REDUCTIONS or not (with_target if reduce == "sum" else is_zero and not with_target):
            raise Unfit
        if not (type(source) is Value or (rules.is_plain(source) and source.device == target.device)):
            raise Unfit
        shape, rank = tuple(source.shape), target.dim()
        if not -rank <= dim < rank or (source.dtype, len(shape)) != (target.dtype, rank):
            raise Unfit
        dim %= rank
        ids = index if name == "index_add" else calls.ids_along(index, shape, dim)
        if (
            not self._is_worth_gathering(target, dim, ids)
            or without(shape, dim) != without(target.shape, dim)
            or ids.shape[0] != shape[dim]
        ):
            raise Unfit
        sides, side = self._side_of(ids, target.shape[dim])
        value = source if type(source) is Value else of_tensor(source, dim, sides)
        if value.sides is not sides or value.axis != dim:
            raise Unfit
        found = self._noted(_REDUCTIONS[reduce] + " over each node's edges", self._reduced(value, side, reduce))
        if not edits:
            return found.clone(memory_format=torch.contiguous_format) if is_zero else target + found
        self.before_edit(target)
        return target.copy_(found) if is_zero else target.add_(found)

    def _reduced(self, value: Value, side: int, reduce: str) -> Tensor:
        if reduce in self._announced and not value.sides.is_crowded(side):
            wanted = [(_squared(value), "sum") if each == SQUARES else (value, each) for each in self._announced]
            for (own, kind), found in zip(wanted, evaluation.reduced(wanted, side, self.copies), strict=True):
                self._ahead[_identity(own, side, kind)] = own, found
            self._announced = ()
        if self._ahead and (known := self._ahead.get(_identity(value, side, reduce))):
            return known[1]
        return evaluation.reduced([(value, reduce)], side, self.copies)[0]
