"""The layers that reduce their neighbours' features, or GINE's messages. Each has the name of PyG's."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from autotune_lib.integrations import torch_fused as fused
from autotune_lib.integrations.pyg.accelerated import Accelerated, is_ids, is_per_edge
from autotune_lib.integrations.pyg.glances import Glance, NormalisedGlance, is_glance
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.ops.spmm import EXTREMES

_NO_WEIGHTS = "edge_weight is not one float for each edge"
_MOST_TYPED_NUMBERS = 2**30


def _are_weights(weights: Any, edge_index: Tensor) -> bool:
    return weights is None or is_per_edge(weights, edge_index, 1)


class _Normalising(Accelerated):
    may_glance = False  # the others go over a graph several times

    def routed(self, x: Any, edge_index: Any, weights: Any, wants_weights: bool = False) -> tuple[Any, Any]:
        """What its `forward` takes in place of the last two. A route's own values are used if it gets no weights."""
        is_normalising, has_loops = getattr(self, "normalize", True), getattr(self, "add_self_loops", False)
        is_improved, cache = getattr(self, "improved", False), getattr(self, "_cached_edge_index", ())
        if not isinstance(x, Tensor) or (shape := self.shape_of(x, edge_index)) is None:
            return edge_index, weights
        if not _are_weights(weights, edge_index):
            self.refuse(_NO_WEIGHTS)
            return edge_index, weights
        if is_normalising and cache is None and self.cached:
            cache = self._cached_edge_index = gcn_norm(
                edge_index, weights, shape[0], is_improved, has_loops, dtype=x.dtype
            )
        if is_normalising and cache:
            return Route(self, "plain", shape, cache[0]), cache[1]
        if not is_normalising:
            return Route(self, "plain", shape, edge_index), weights
        if weights is None and not wants_weights:
            may_glance = self.may_glance and has_loops and not is_improved and not torch.compiler.is_dynamo_compiling()
            if may_glance and self.reduction == "sum" and is_glance(id(self), x, self.out_channels, edge_index):
                return NormalisedGlance(shape[0], edge_index, x.dtype), None
            return Route(
                self, f"normalised {bool(is_improved)} {bool(has_loops)} {x.dtype}", shape, edge_index, dtype=x.dtype
            ), None
        route = Route(self, "looped" if has_loops else "plain", shape, edge_index)
        weights = x.new_ones(edge_index.shape[1]) if weights is None else weights
        return route, route.normalised(weights, 1.0 + is_improved if has_loops else None)


class GCNConv(_Normalising, nn.GCNConv):
    may_glance = True

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor:
        return super().forward(x, *self.routed(x, edge_index, edge_weight))


class LGConv(_Normalising, nn.LGConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor:
        return super().forward(x, *self.routed(x, edge_index, edge_weight))


class SGConv(_Normalising, nn.SGConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor:
        if self._cached_x is None:
            edge_index, edge_weight = self.routed(x, edge_index, edge_weight)
        return super().forward(x, edge_index, edge_weight)


class APPNP(_Normalising, nn.APPNP):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Any = None) -> Tensor:
        is_dropping = self.training and self.dropout > 0
        if is_dropping and edge_weight is None and not self.normalize:
            return super().forward(x, edge_index)
        route, weights = self.routed(x, edge_index, edge_weight, wants_weights=is_dropping)
        if not (is_dropping and isinstance(route, Route)):
            return super().forward(x, route, weights)
        spread = x
        for _ in range(self.K):  # PyG's code can drop only the weights of tensors
            weights = torch.nn.functional.dropout(weights, self.dropout)
            spread = (1 - self.alpha) * route.reduced(spread, weights, self.reduction) + self.alpha * x
        return spread


class _Plain(Accelerated):
    may_glance = True

    def routed(self, x: Any, edge_index: Any, size: Any) -> Any:
        if (shape := self.shape_of(x, edge_index, size)) is None:
            return edge_index
        sources = x if isinstance(x, Tensor) else x[0]
        may_glance = self.may_glance and not torch.compiler.is_dynamo_compiling() and self.reduction not in EXTREMES
        if may_glance and is_glance(id(self), sources, sources.shape[1], edge_index):
            return Glance(shape[0], edge_index)
        return Route(self, "plain", shape, edge_index)


class SAGEConv(_Plain, nn.SAGEConv):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        return super().forward(x, self.routed(x, edge_index, size), size)


class GINConv(_Plain, nn.GINConv):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        return super().forward(x, self.routed(x, edge_index, size), size)


class GraphConv(_Plain, nn.GraphConv):
    def forward(self, x: Any, edge_index: Any, edge_weight: Any = None, size: Any = None) -> Tensor:
        if is_ids(edge_index, 2) and not _are_weights(edge_weight, edge_index):
            self.refuse(_NO_WEIGHTS)
        else:
            edge_index = self.routed(x, edge_index, size)
        return super().forward(x, edge_index, edge_weight, size)


class GINEConv(_Plain, nn.GINEConv):
    reductions, may_glance = ("sum",), False

    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None) -> Tensor:
        width = (x[0] if isinstance(x, tuple | list) else x).shape[-1]
        if is_ids(edge_index, 2) and not (
            is_per_edge(edge_attr, edge_index, 2)
            and width == (edge_attr.shape[1] if self.lin is None else self.lin.out_channels)
        ):
            self.refuse("edge_attr does not give each edge the features of a node")
        else:
            edge_index = self.routed(x, edge_index, size)
        return super().forward(x, edge_index, edge_attr, size)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        x, edges = named["x"][0], named["edge_attr"] if self.lin is None else self.lin(named["edge_attr"])
        dtype = torch.promote_types(x.dtype, edges.dtype)
        return fused.gine(*route.handle(edges), x.to(dtype), edges.to(dtype))


class RGCNConv(Accelerated, nn.RGCNConv):
    """All relations are reduced in one launch, and then weighted in one product."""

    node_axis = 0

    def forward(self, x: Any, edge_index: Any, edge_type: Any = None) -> Tensor:
        if (shape := self._typed_shape(x, edge_index, edge_type)) is None:
            return super().forward(x, edge_index, edge_type)
        (sources, targets), relations = (x, x) if isinstance(x, Tensor) else x, self.num_relations
        route = Route(self, f"typed {relations}", (shape[0] * relations, shape[1]), edge_index, edge_type)
        reduced, weight = route.reduced(sources, None, self.reduction), self.weight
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
        if shape[0] * self.num_relations * self.in_channels_l > _MOST_TYPED_NUMBERS:
            return self.refuse("a row for every target and relation would take too much memory")
        return shape
