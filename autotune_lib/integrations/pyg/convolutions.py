"""The accelerated layers that reduce their neighbours' features, or GINE's messages. Each is named as in PyG."""

from typing import Any
from weakref import WeakValueDictionary

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.conv import appnp, gcn_conv, gin_conv, graph_conv, lg_conv, rgcn_conv, sage_conv, sg_conv

from autotune_lib.integrations.pyg import places
from autotune_lib.integrations.pyg.accelerated import Accelerated, is_ids, is_per_edge, stands_in
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.integrations.torch import ops
from autotune_lib.integrations.torch.capturing import is_for_a_graph
from autotune_lib.integrations.torch.checkpoints import saving_hooks
from autotune_lib.integrations.torch.edges import may_stay_grouped
from autotune_lib.ops.spmm import EXTREMES
from autotune_lib.selection.options import current_options

_NO_WEIGHTS = "edge_weight is not one float for each edge"
# Limits on an RGCN's buffer, which has a row for every target and relation. PyG keeps as much, but only for
# the gradient of the weights. Otherwise PyG needs the memory of just a few relations.
_MOST_KEPT_NUMBERS, _MOST_PASSING_NUMBERS, _FEW_RELATIONS = 2**30, 2**22, 8
_INDEX_NUMBERS = 8  # the numbers that the analysis of a graph needs for each row
SMALL_NUMBERS = 2**23  # in all the messages
_seen_last = WeakValueDictionary[int, torch.UntypedStorage]()


def _are_weights(weights: Any, edge_index: Tensor) -> bool:
    return weights is None or is_per_edge(weights, edge_index, 1)


def _is_small_and_new(layer: Accelerated, x: Tensor, edge_index: Tensor) -> bool:
    """Whether this is a sum or mean that waits for the host, in an eager call on a graph that is new to the layer."""
    if torch.compiler.is_dynamo_compiling() or edge_index.shape[1] * x.shape[1] >= SMALL_NUMBERS:
        return False
    is_new = _seen_last.get(id(layer)) is not (storage := edge_index.untyped_storage())
    _seen_last[id(layer)] = storage
    if (
        not is_new
        or x.element_size() < 4
        or layer.reduction_name in EXTREMES
        or not may_stay_grouped(current_options())
    ):
        return False
    return not (is_for_a_graph() or saving_hooks())  # a checkpoint's second run would find the graph no longer new


def _keeps_its_input(linear: Any) -> bool:
    """Whether the linear layer saves its input tensor itself for the backward pass. Under autocast it saves a copy."""
    if type(linear) is not Linear or not linear.weight.requires_grad:
        return False
    return not torch.is_autocast_enabled(linear.weight.device.type)


class _Normalising(Accelerated):
    def normalisation(self) -> tuple[bool, bool] | None:
        """`improved` and `add_self_loops` as PyG's `forward` gives them to `gcn_norm`, if it calls that."""
        return (False, bool(self.add_self_loops)) if self.normalize else None

    def on_kernels(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
        route, weights = self.routed(x, edge_index, edge_weight)
        return None if route is None else super().forward(x, route, weights)

    def routed(self, x: Any, edge_index: Any, weights: Any, wants_weights: bool = False) -> tuple[Any, Any]:
        """Returns what `forward` gets as `edge_index` and `weights`. Without weights, the route's own values apply."""
        settings = self.normalisation()
        cache = () if settings is None else self.__dict__.get("_cached_edge_index", ())
        if cache and isinstance(edge_index, Tensor):  # PyG has cached whatever kind of graph came first
            edge_index, weights, settings = cache[0], cache[1], None
        if not isinstance(x, Tensor):
            return self.refuse("x is not one tensor"), None
        if (shape := self.shape_of(x, edge_index)) is None:
            return None, None
        if not _are_weights(weights, edge_index):
            return self.refuse(_NO_WEIGHTS), None
        is_cached = cache is None and self.cached
        # Tuned kernels may store such weights. torch 2.11 cannot trace `bool(cache)`.
        is_lasting = is_cached or (cache is not None and len(cache) > 0 and weights is not None)
        if settings is not None and (is_cached or self._needs_gcn_norm(weights, wants_weights)):
            normalised = gcn_conv.gcn_norm(edge_index, weights, shape[0], *settings, dtype=x.dtype)
            (edge_index, weights), settings = normalised, None
            if is_cached:
                self._cached_edge_index = normalised
        if settings is None:
            if wants_weights and weights is None:
                return self.refuse("there is no edge_weight to drop"), None
            if is_lasting and not (wants_weights or weights.requires_grad) and weights.dtype is torch.float32:
                return self.route_for(
                    "weighted", shape, edge_index, per_edge=weights, dtype=weights.dtype, given=(x,)
                ), None
            return self.route_for(self.plain_kind(weights), shape, edge_index, given=(x, weights)), weights
        is_improved, has_loops = settings
        if weights is None and not wants_weights:
            kind = f"normalised {has_loops} {x.dtype}"
            return self.route_for(kind, shape, edge_index, dtype=x.dtype, given=(x,)), None
        if (route := self.route_for("appended" if has_loops else "plain", shape, edge_index, given=(x,))) is None:
            return None, None
        if weights is None:
            ones = x.new_ones(edge_index.shape[1] + shape[0] * has_loops)
            return route, route.normalised(route.without_old_loops(ones, 0) if has_loops else ones)
        return route, route.normalised(route.with_loops(weights, 1.0 + is_improved) if has_loops else weights)

    def _needs_gcn_norm(self, weights: Tensor | None, is_dropping: bool) -> bool:
        """Whether a self loop with a weight of zero would not be as good as none, so that `gcn_norm` must run.

        That waits for the GPU. So where no wait is possible, dropout draws other numbers than in PyG.
        """
        if not is_dropping or torch.compiler.is_dynamo_compiling() or is_for_a_graph():
            return (is_dropping or weights is not None) and self.reduction_name != "sum"
        return True


@stands_in
class GCNConv(_Normalising, gcn_conv.GCNConv):
    skipped_functions = places.normalising(gcn_conv)

    def normalisation(self) -> tuple[bool, bool] | None:
        return (bool(self.improved), bool(self.add_self_loops)) if self.normalize else None


@stands_in
class LGConv(_Normalising, lg_conv.LGConv):
    skipped_functions = places.normalising(lg_conv)

    def normalisation(self) -> tuple[bool, bool] | None:
        return (False, False) if self.normalize else None


@stands_in
class SGConv(_Normalising, sg_conv.SGConv):
    skipped_functions = places.normalising(sg_conv)

    def normalisation(self) -> tuple[bool, bool]:
        return False, bool(self.add_self_loops)

    def on_kernels(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
        if self._cached_x is not None:
            return self.refuse("it has cached its features, and passes no messages")
        return super().on_kernels(x, edge_index, edge_weight)


@stands_in
class APPNP(_Normalising, appnp.APPNP):
    skipped_functions = (*places.normalising(appnp), *places.dropping(appnp))

    def on_kernels(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
        if not (self.training and self.dropout > 0):
            return super().on_kernels(x, edge_index, edge_weight)
        route, weights = self.routed(x, edge_index, edge_weight, wants_weights=True)
        if route is None:
            return None
        spread = x
        for _ in range(self.K):  # PyG's loop applies dropout only if `edge_index` is a tensor
            weights = torch.nn.functional.dropout(weights, self.dropout)
            spread = (1 - self.alpha) * self.on_route(route, x=spread, edge_weight=weights) + self.alpha * x
        return spread


class _Plain(Accelerated):
    def on_kernels(self, x: Any, edge_index: Any, size: Any = None) -> Tensor | None:
        if (shape := self.shape_of(x, edge_index, size)) is None:
            return None
        return None if (route := self.routed(x, edge_index, shape)) is None else super().forward(x, route, size)

    def routed(self, x: Any, edge_index: Tensor, shape: tuple[int, int], per_edge: Tensor | None = None) -> Any:
        sources = x if isinstance(x, Tensor) else x[0]
        if _is_small_and_new(self, sources, edge_index):
            return self.refuse("the graph is small and new, so PyG's few operations cost Python less")
        return self.route_for(self.plain_kind(per_edge), shape, edge_index, given=(sources, per_edge))


@stands_in
class SAGEConv(_Plain, sage_conv.SAGEConv):
    def keeps_targets(self) -> bool:
        return self.root_weight and _keeps_its_input(self.lin_r)


@stands_in
class GINConv(_Plain, gin_conv.GINConv):
    pass


@stands_in
class GraphConv(_Plain, graph_conv.GraphConv):
    def on_kernels(  # type: ignore[override]
        self, x: Any, edge_index: Any, edge_weight: Any = None, size: Any = None
    ) -> Tensor | None:
        if (shape := self.shape_of(x, edge_index, size)) is None:
            return None
        if not _are_weights(edge_weight, edge_index):
            return self.refuse(_NO_WEIGHTS)
        route = self.routed(x, edge_index, shape, edge_weight)
        return None if route is None else super().forward(x, route, edge_weight, size)

    def keeps_targets(self) -> bool:
        return _keeps_its_input(self.lin_root)


@stands_in
class GINEConv(_Plain, gin_conv.GINEConv):
    reductions = ("sum",)

    def on_kernels(  # type: ignore[override]
        self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None
    ) -> Tensor | None:
        if (shape := self.shape_of(x, edge_index, size)) is None:
            return None
        if (lin := self.lin) is not None and type(lin) not in (Linear, torch.nn.Linear):
            return self.refuse("its lin is not a Linear, so the width of its messages is unknown")
        if not is_per_edge(edge_attr, edge_index, 2) or (x if isinstance(x, Tensor) else x[0]).shape[1] != (
            edge_attr.shape[1] if lin is None else lin.out_channels if type(lin) is Linear else lin.out_features
        ):
            return self.refuse("edge_attr does not give each edge the features of a node")
        route = self.routed(x, edge_index, shape, edge_attr)
        return None if route is None else super().forward(x, route, edge_attr, size)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        x, edges = named["x"][0], named["edge_attr"] if self.lin is None else self.lin(named["edge_attr"])
        dtype = torch.promote_types(x.dtype, edges.dtype)
        x, edges = x.to(dtype), edges.to(dtype)
        if x.requires_grad or edges.requires_grad:
            x, edges = route.unshared(x), route.unshared(edges)
        return ops.gine(route.matrix(edges), x, edges)


@stands_in
class RGCNConv(Accelerated, rgcn_conv.RGCNConv):
    """All relations are reduced in one launch, and then weighted in one product."""

    skipped_functions, node_axis = places.in_module(rgcn_conv, "masked_edge_index", "scatter"), 0

    def on_kernels(self, x: Any, edge_index: Any, edge_type: Any = None) -> Tensor | None:
        if (shape := self._typed_shape(x, edge_index, edge_type)) is None:
            return None
        (sources, targets), relations = (x, x) if isinstance(x, Tensor) else x, self.num_relations
        setting, has_segments = torch_geometric.backend.use_segment_matmul, self._may_take_segment_matmul()
        # PyG notices an unknown type only where it counts or sorts the types. Elsewhere it drops the edge.
        is_strict = has_segments or (self.num_blocks is None and setting is None)
        kind, rows = f"typed {relations} {is_strict}", shape[0] * relations
        if (route := self.route_for(kind, (rows, shape[1]), edge_index, per_edge=edge_type, given=(sources,))) is None:
            return None
        may_differ = has_segments and (self.reduction_name != "sum" or self.is_sorted)
        if may_differ and (setting or self._prefers_segment_matmul(edge_type)):
            return self.refuse("PyG takes pyg-lib's segment_matmul here, which aggregates all relations together")
        reduced, weight = self.on_route(route, x=sources), self.weight
        if self.num_bases is not None:
            weight = self.comp @ weight.flatten(1)
        if self.num_blocks is None:
            out = reduced.view(shape[0], -1) @ weight.reshape(-1, self.out_channels)
        else:
            out = torch.einsum("nrbi,rbio->nbo", reduced.view(shape[0], *weight.shape[:3]), weight).flatten(1)
        out = out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))
        out = out if self.root is None else out + targets @ self.root
        return out if self.bias is None else out + self.bias

    def _typed_shape(self, x: Any, edge_index: Any, edge_type: Any) -> tuple[int, int] | None:
        if (shape := self.shape_of(x, edge_index)) is None:
            return None
        if (
            not is_ids(edge_type, 1)
            or edge_type.shape[0] != edge_index.shape[1]
            or edge_type.device != edge_index.device
        ):
            return self.refuse("edge_type is not one int64 for each edge")
        if not isinstance(x, Tensor) and (not isinstance(x, tuple) or x[1] is None):
            return self.refuse("x has no features of the targets")
        is_lean = self.num_relations <= _FEW_RELATIONS or (torch.is_grad_enabled() and self.weight.requires_grad)
        most = _MOST_KEPT_NUMBERS if is_lean else _MOST_PASSING_NUMBERS
        if shape[0] * self.num_relations * (self.in_channels_l + _INDEX_NUMBERS) > most:
            return self.refuse("a row for every target and relation would take too much memory")
        return shape

    def _may_take_segment_matmul(self) -> bool:
        if not torch_geometric.typing.WITH_SEGMM or torch.compiler.is_dynamo_compiling():
            return False
        setting = torch_geometric.backend.use_segment_matmul
        return self.num_bases is None and self.num_blocks is None and (setting is None or bool(setting))

    def _prefers_segment_matmul(self, edge_type: Tensor) -> bool:
        return torch_geometric.backend.use_segment_matmul_heuristic(
            num_segments=self.num_relations,
            max_segment_size=int(edge_type.bincount(minlength=1).max()),
            in_channels=self.weight.shape[1],
            out_channels=self.weight.shape[2],
        )
