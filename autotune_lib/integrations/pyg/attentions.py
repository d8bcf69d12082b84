"""The layers that attend to their neighbours. Each has the name of PyG's."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.utils.loop import compute_loop_attr

from autotune_lib.integrations import torch_calls
from autotune_lib.integrations.pyg.accelerated import Accelerated, is_per_edge
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.ops.attend import widest_head

_WIDEST_OF_ANY = widest_head("float64")


def _result_dtype(values: Tensor, scores: torch.dtype) -> torch.dtype:
    """A GPU's autocast has PyG work its weights out in float32, and the result follows them."""
    if values.is_cuda and torch.is_autocast_enabled("cuda"):
        scores = torch.promote_types(scores, torch.float32)
    return torch.promote_types(values.dtype, scores)


class _Attending(Accelerated):
    node_axis, reductions = 0, ("sum",)

    def obstacle(self) -> str:
        is_wide = self.out_channels > _WIDEST_OF_ANY and self.out_channels > widest_head(self._dtype_name())
        return "its heads are too wide" if is_wide else super().obstacle()

    def _dtype_name(self) -> str:
        return "float64" if next(self.parameters()).dtype is torch.float64 else "float32"

    def routed(self, x: Any, edge_index: Any, edge_attr: Any, size: Any, wants_weights: Any) -> tuple[Any, Any]:
        """What its `forward` takes in place of `edge_index` and `edge_attr`."""
        if wants_weights is not None:
            self.refuse("the attention weights are returned")
        elif (shape := self.shape_of(x, edge_index, size)) is None:
            pass
        elif edge_attr is not None and (self.lin_edge is None or not is_per_edge(edge_attr, edge_index, 1, 2)):
            self.refuse("edge_attr is given without edge_dim, or is not floats for each edge")
        elif not getattr(self, "add_self_loops", False):
            return Route(self, "plain", shape, edge_index), edge_attr
        else:
            route = Route(self, "looped", shape, edge_index)
            return route, None if edge_attr is None else self._with_loops(route, edge_attr, min(shape))
        return edge_index, edge_attr

    def _with_loops(self, route: Route, edge_attr: Tensor, nodes: int) -> Tensor:
        edge_attr = edge_attr[kept := route.loops()[0]]
        return torch.cat(
            [edge_attr, compute_loop_attr(route.edge_index[:, kept], edge_attr, nodes, False, self.fill_value)]
        )

    def edge_updater(self, edge_index: Any, size: Any = None, **named: Any) -> Any:
        """No weight is ever stored, so what they are made of takes their place."""
        return named if isinstance(edge_index, Route) else super().edge_updater(edge_index, size=size, **named)

    def edge_features(self, edge_attr: Tensor | None) -> Tensor | None:
        if edge_attr is None:
            return None
        features = self.lin_edge(edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr)
        return features.unflatten(1, (self.heads, self.out_channels))

    def attended(self, route: Route, score: str, arrays: dict[str, Any], factor: float, dtype: torch.dtype) -> Tensor:
        cast = {name: None if each is None else each.to(dtype) for name, each in arrays.items()}
        handle = route.handle(cast["bias" if score == "gat" else "edges"])
        return torch_calls.attended(handle, score, cast, factor, self.dropout if self.training else 0.0)


class GATConv(_Attending, nn.GATConv):
    def forward(
        self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None, return_attention_weights: Any = None
    ) -> Any:
        routed = self.routed(x, edge_index, edge_attr, size, return_attention_weights)
        return super().forward(x, *routed, size, return_attention_weights)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        v, (k, q), edges = named["x"][0], named["alpha"]["alpha"], self.edge_features(named["alpha"]["edge_attr"])
        q = k.new_zeros((route.handle().rows, self.heads)) if q is None else q
        bias = None if edges is None else (edges * self.att_edge).sum(dim=-1)
        return self.attended(
            route, "gat", {"V": v, "Q": q, "K": k, "bias": bias}, self.negative_slope, _result_dtype(v, k.dtype)
        )


class GATv2Conv(_Attending, nn.GATv2Conv):
    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None) -> Any:
        routed = self.routed(x, edge_index, edge_attr, None, return_attention_weights)
        return super().forward(x, *routed, return_attention_weights)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        (v, q), edges = named["x"], self.edge_features(named["alpha"]["edge_attr"])
        arrays = {"V": v, "Q": q, "att": self.att[0], "edges": edges}
        return self.attended(route, "gatv2", arrays, self.negative_slope, v.dtype).to(_result_dtype(v, self.att.dtype))


class TransformerConv(_Attending, nn.TransformerConv):
    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None) -> Any:
        if self.lin_edge is None or edge_attr is not None:
            edge_index, edge_attr = self.routed(x, edge_index, edge_attr, None, return_attention_weights)
        return super().forward(x, edge_index, edge_attr, return_attention_weights)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        v = named["value"]
        arrays = {"V": v, "Q": named["query"], "K": named["key"], "edges": self.edge_features(named["edge_attr"])}
        return self.attended(route, "dot", arrays, self.out_channels**-0.5, v.dtype).to(_result_dtype(v, v.dtype))
