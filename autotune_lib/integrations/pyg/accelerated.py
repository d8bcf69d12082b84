"""What the layers with kernels of their own share: deciding whether a call can run on those exactly as in PyG."""

from functools import update_wrapper
from importlib import import_module
from types import FunctionType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import aggr

from autotune_lib.gpu.arrays import HOST
from autotune_lib.integrations.pyg.fused import (
    MESSAGE_HOOKS,
    MODULE_HOOKS,
    TRACED,
    Fused,
    has_global_hooks,
    is_class_method,
    is_exporting,
    with_side_effects,
)
from autotune_lib.integrations.pyg.known_code import CodeCheck, Place
from autotune_lib.integrations.pyg.places import AGGREGATION_METHODS, METHODS, places_of
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.integrations.torch.checkpoints import as_in_the_first_pass
from autotune_lib.integrations.torch.graphs import OutOfRangeError
from autotune_lib.integrations.torch.operator import PLAIN_TENSORS, is_traced, is_transformed
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.ops.spmm import EXTREMES
from autotune_lib.programs.grouping import MOST_EDGES

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
STAND_INS: dict[type, Any] = {}  # maps each of PyG's classes to our accelerated subclass
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def is_dense(tensor: Any, like: Tensor) -> bool:
    return (
        type(tensor) in PLAIN_TENSORS
        and tensor.dtype in _FLOATS
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.device == like.device
    )


def is_per_edge(tensor: Any, edge_index: Tensor, *dimensions: int) -> bool:
    return is_dense(tensor, edge_index) and tensor.dim() in dimensions and tensor.shape[0] == edge_index.shape[1]


def is_ids(tensor: Any, dimensions: int) -> bool:
    return (
        type(tensor) is Tensor
        and tensor.layout is torch.strided
        and tensor.dtype is torch.int64
        and tensor.dim() == dimensions
    )


@torch.compiler.assume_constant_result
def _is_cpu_the_host() -> bool:
    """Whether CPU tensors count as host arrays. They do not where the CPU emulates a GPU."""
    return gpu_of(torch.device("cpu")) == HOST


@torch.compiler.assume_constant_result
def _code_obstacle(kind: Any, aggregation: type) -> str:
    if (check := kind.code_checks.get(aggregation)) is None or not check.holds():
        check = kind.code_checks[aggregation] = CodeCheck(places_of(kind, aggregation))
    return check.obstacle


def _guard(layer: Any, aggregation: Any) -> None:
    """Reads each function that our kernels replace, so that torch.compile guards on it and recompiles if it changes."""
    for owner, name, _ in layer.skipped_code():
        callable(getattr(owner, name, None))
    for owner, names in ((layer, METHODS), (aggregation, AGGREGATION_METHODS)):
        for name in names:
            callable(getattr(owner, name, None))


def _unpackaged(_: Any, module: str, name: str, state: dict[str, Any]) -> Any:
    (layer := object.__new__(getattr(import_module(module), name))).__setstate__(state)
    return layer


class Accelerated(Fused):
    """A mixin that precedes a PyG layer among a class's bases. `stands_in` then gives that class its `forward`."""

    code_checks: ClassVar[dict[type, CodeCheck]]  # by the class of the aggregation
    skipped_functions: ClassVar[tuple[Place, ...]] = ()  # the functions outside the class that our kernels replace
    node_axis, reductions = -2, tuple(REDUCTIONS.values())

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.code_checks = {}

    def on_kernels(self, *args: Any, **kwargs: Any) -> Tensor | None:
        """Runs a call of PyG's `forward` on our kernels, mostly by giving it a `Route`. None falls back to PyG."""
        raise NotImplementedError

    def skipped_code(self) -> list[Place]:
        """The places of the functions that our kernels stand in for."""
        return places_of(type(self), type(self.aggr_module))

    def obstacle(self) -> str:
        """Returns why the layer in its present state cannot run on our kernels, or "" if it can."""
        own, aggregation = self.__dict__, self.aggr_module
        if REDUCTIONS.get(type(aggregation)) not in self.reductions:
            return f"it aggregates with {type(aggregation).__name__}"
        if torch.compiler.is_dynamo_compiling():
            _guard(self, aggregation)
        # The checks below read attributes that only known PyG code is sure to set.
        if obstacle := _code_obstacle(type(self), type(aggregation)):
            return obstacle
        if self._explain:
            return "an explainer is at work"
        if self.flow != "source_to_target" or self.node_dim != self.node_axis or self._decomposed_layers != 1:
            return "its flow, node_dim or decomposed_layers is not the usual one"
        for name in MESSAGE_HOOKS:
            if own[name]:
                return "it has hooks on its messages"
        for name in METHODS:
            if name in own and not is_class_method(self, name):
                return f"its {name} has been replaced"
        return self._aggregation_obstacle(aggregation.__dict__)

    def _aggregation_obstacle(self, own: dict[str, Any]) -> str:
        for name in AGGREGATION_METHODS:
            if name in own:
                return f"its aggregation's {name} has been replaced"
        for name in MODULE_HOOKS:
            if own[name]:
                return "it has hooks on its aggregation"
        if has_global_hooks():
            return "there are hooks on all modules, and so on its aggregation"
        return ""

    def call_obstacle(self) -> str:
        """Why a call cannot run on our kernels now, whatever its arguments.

        A checkpoint repeats a call in the backward pass, and needs it to save the same tensors. So the first call's
        answer holds for the second, even if a hook or a profiler has come or gone in between.
        """
        if torch.compiler.is_dynamo_compiling():
            return self.obstacle() or (TRACED if is_exporting() or is_transformed() else "")
        return as_in_the_first_pass(self.obstacle() or (TRACED if is_transformed() or is_traced() else ""))

    def shape_of(self, x: Any, edge_index: Any, size: Any = None) -> tuple[int, int] | None:
        """Returns the numbers of (targets, sources), or None if the call must fall back to PyG's code."""
        sources, targets = x if isinstance(x, tuple | list) and len(x) == 2 else (x, None)
        if not is_ids(edge_index, 2) or edge_index.shape[0] != 2 or edge_index.shape[1] > MOST_EDGES:
            return self.refuse("edge_index is not a plain int64 tensor of two rows")
        for each in (sources,) if targets is None else (sources, targets):
            if not is_dense(each, edge_index) or each.dim() != 2 or 0 in each.shape:
                return self.refuse("x is not a dense matrix of floats with some nodes, beside edge_index")
        cols = sources.shape[0]
        rows = cols if isinstance(x, Tensor) else None if targets is None else targets.shape[0]
        if size is not None and (size[0] != cols or not size[1] or (rows is not None and size[1] != rows)):
            return self.refuse("size is not that of x")
        if not edge_index.is_cuda and (not edge_index.is_cpu or _is_cpu_the_host()):
            return self.refuse("its tensors are not on a GPU")
        rows = size[1] if size is not None else cols if rows is None else rows
        return self.refuse("there are too many nodes") if rows > MOST_EDGES or cols > MOST_EDGES else (rows, cols)

    def note_general(self, obstacle: str, work: str = "", trace: str = "") -> None:
        """What kept the call from the layer's own kernels says more than `obstacle`."""
        if not torch.compiler.is_dynamo_compiling():
            self.__dict__.update(
                last_obstacle=self.last_obstacle or "its propagate was called directly", last_work=work
            )
        elif not is_exporting():
            with_side_effects(Accelerated._note_trace, self, trace)

    def _note_trace(self, trace: str) -> None:
        self.__dict__["last_trace"] = trace

    def refuse(self, obstacle: str) -> Any:
        """Records the obstacle and returns None, so that the call falls back to PyG's code."""
        self.note_obstacle(obstacle)

    def route_for(self, kind: str, shape: tuple[int, int], edge_index: Tensor, **others: Any) -> Route | None:
        """Returns the call's `Route`. An id that is seen to be out of range gives None, and so PyG's own error."""
        try:
            route = Route(kind, shape, edge_index, **others)
        except OutOfRangeError as error:
            return self.refuse(str(error))
        self.note_obstacle("")
        return route

    @property
    def reduction_name(self) -> str:
        return REDUCTIONS[type(self.aggr_module)]

    def plain_kind(self, weights: Tensor | None) -> str:
        """The kind of graph for the edges as they are. The weights' gradient in a maximum or minimum lists them."""
        return (
            "listed" if weights is not None and weights.requires_grad and self.reduction_name in EXTREMES else "plain"
        )

    def on_route(self, route: Route, **named: Any) -> Tensor:
        """Replaces `propagate` for a route, and takes the arguments that PyG's `forward` passes to `propagate`."""
        x, weights, reduction = named["x"], named.get("edge_weight"), self.reduction_name
        sources, targets = (x, None) if isinstance(x, Tensor) else x
        # Our backward pass may read operands that PyG's does not. The caller may edit those, so it gets copies.
        is_learned = weights is not None and weights.requires_grad
        if is_learned or (reduction in EXTREMES and sources.requires_grad):
            if not (sources is targets and self.keeps_targets()):
                sources = route.unshared(sources)
            if not sources.requires_grad:
                weights = route.unshared(weights)
        return route.reduced(sources, weights, reduction)

    def keeps_targets(self) -> bool:
        """Whether PyG's own backward pass surely reads the targets' features."""
        return False

    def __reduce_package__(self, exporter: Any) -> tuple[Any, ...]:
        for module in (__name__, type(self).__module__):
            actions = [each.action.name for pattern, each in exporter.patterns.items() if pattern.matches(module)]
            if actions[:1] != ["EXTERN"]:
                raise RuntimeError(
                    f"torch.package cannot hold an accelerated {type(self).__name__}: call at.restore(model) first, "
                    'or leave the library outside with extern("autotune_lib.**")'
                )
        return _unpackaged, (type(self).__module__, type(self).__name__, self._state_to_store())


def _copied(function: Any) -> Any:
    """Copies a function with a new code object, since torch.compile caches only a few programs per code object."""
    code = function.__code__.replace()
    return FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)


def stands_in(ours: Any) -> Any:
    """Adds `forward` and `propagate` to a class whose last base is PyG's layer, and registers it in STAND_INS.

    A call that cannot run on our kernels goes to PyG's method with its arguments unchanged.
    """
    plain = ours.pyg_class = ours.__bases__[-1]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, Accelerated):  # a user's wrapper may still call this after `at.restore`
            if obstacle := self.call_obstacle():
                self.note_obstacle(obstacle)
            elif (result := self.on_kernels(*args, **kwargs)) is not None:
                return result
        return plain.forward(self, *args, **kwargs)

    def propagate(self: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(edge_index, Route):
            return self.on_route(edge_index, **kwargs)
        return (Fused if isinstance(self, Fused) else plain).propagate(self, edge_index, *args, **kwargs)

    ours.forward, ours.propagate, ours.on_kernels = map(_copied, (forward, propagate, ours.on_kernels))
    update_wrapper(ours.forward, plain.forward, ("__doc__",), ())  # which also gives it PyG's signature
    ours.on_kernels.__qualname__ = f"{plain.__name__}.forward"  # for the TypeError of a call with wrong arguments
    ours._jinja_propagate = ours.propagate  # PyG assigns this to an instance's `propagate` when an explainer ends
    STAND_INS[plain] = ours
    return ours
