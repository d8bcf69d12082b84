"""The layers that attend to their neighbours. Each has the name of PyG's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.utils.loop import compute_loop_attr

from autotune_lib.integrations import torch_calls
from autotune_lib.integrations.pyg.accelerated import Accelerated, is_per_edge
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.ops.attend import widest_head

_FEW_FEATURES = 2**23
_WIDEST_OF_ANY = widest_head("float64")


def _result_dtype(values: Tensor, scores: torch.dtype) -> torch.dtype:
    """A GPU's autocast has PyG work its weights out in float32, and the result follows them."""
    if values.is_cuda and torch.is_autocast_enabled("cuda"):
        scores = torch.promote_types(scores, torch.float32)
    return torch.promote_types(values.dtype, scores)


def _terms(features: Tensor, *vectors: Tensor) -> Sequence[Tensor]:
    """Each head's dot product with each of GAT's vectors.

    The elementwise form costs the host least. But it goes over the features many times, and torch 2.11 compiles its
    gradient into a kernel that can fault. So all but small eager calls make it one matrix product.
    """
    if not torch.compiler.is_dynamo_compiling() and features.numel() <= _FEW_FEATURES:
        return [(features * each).sum(dim=-1) for each in vectors]
    (_, heads, width), dtype = features.shape, torch.promote_types(features.dtype, vectors[0].dtype)
    blocks = torch.cat(vectors)[:, :, None] * torch.eye(heads, dtype=dtype, device=features.device)[:, :, None]
    with torch.autocast(features.device.type, enabled=False):
        return (features.flatten(1).to(dtype) @ blocks.reshape(-1, heads * width).T).chunk(len(vectors), dim=1)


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
        route, edge_attr = self.routed(x, edge_index, edge_attr, size, return_attention_weights)
        if not isinstance(route, Route):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        v = (self.lin_src if self.lin is None else self.lin)(sources).unflatten(1, (self.heads, -1))
        edges = self.edge_features(edge_attr)
        if isinstance(x, Tensor) and self.lin is not None:
            k, q = _terms(v, self.att_src, self.att_dst)
        else:
            (k,) = _terms(v, self.att_src)
            q = k.new_zeros((route.handle().rows, self.heads))
            if targets is not None:
                projected = (self.lin_dst if self.lin is None else self.lin)(targets)
                (q,) = _terms(projected.unflatten(1, (self.heads, -1)), self.att_dst)
        arrays = {"V": v, "Q": q, "K": k, "bias": None if edges is None else _terms(edges, self.att_edge)[0]}
        out = self.attended(route, "gat", arrays, self.negative_slope, _result_dtype(v, k.dtype))
        out = out.flatten(1) if self.concat else out.mean(dim=1)
        out = out if self.res is None or targets is None else out + self.res(targets)
        return out if self.bias is None else out + self.bias


class GATv2Conv(_Attending, nn.GATv2Conv):
    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None) -> Any:
        routed = self.routed(x, edge_index, edge_attr, None, return_attention_weights)
        return super().forward(x, *routed, return_attention_weights)

    def edge_updater(self, edge_index: Any, size: Any = None, **named: Any) -> Any:
        """No weight is ever stored, so what they are made of takes their place."""
        return named if isinstance(edge_index, Route) else super().edge_updater(edge_index, size=size, **named)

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
