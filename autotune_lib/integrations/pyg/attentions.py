"""The accelerated attention layers. Each class has the same name as the PyG layer that it replaces."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.conv import gat_conv, gatv2_conv, transformer_conv
from torch_geometric.utils import loop

from autotune_lib.integrations.pyg import places
from autotune_lib.integrations.pyg.accelerated import Accelerated, is_per_edge, stands_in
from autotune_lib.integrations.pyg.fused import MODULE_HOOKS
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.integrations.torch import calls as torch_calls
from autotune_lib.ops.attend import widest_head

_FEW_FEATURES = 2**23
_WIDEST, _WIDEST_IN_FLOAT64 = widest_head("float32"), widest_head("float64")
_LINEARS = (Linear, torch.nn.Linear)
_LINEAR_FORWARDS = tuple(each.forward for each in _LINEARS)
_TOO_WIDE = "its heads are too wide"


def _result_dtype(values: Tensor, scores: torch.dtype) -> torch.dtype:
    """Returns the dtype of PyG's result. Under CUDA autocast its weights are float32, which promotes the result."""
    if values.is_cuda and torch.is_autocast_enabled("cuda"):
        scores = torch.promote_types(scores, torch.float32)
    return torch.promote_types(values.dtype, scores)


def _terms(features: Tensor, *vectors: Tensor, made_by: tuple[Any, Tensor] | None = None) -> Sequence[Tensor]:
    """Each head's dot product with each of GAT's vectors. `made_by` has the linear layer of `features`, and its input.

    The elementwise form costs the host least. But it goes over the features many times, and torch 2.11 compiles its
    gradient into a kernel that can fault. So all but small eager calls make it one matrix product. That takes the
    linear layer's input where it can, which spares the backward pass a sum of two gradients of the features.
    """
    if not torch.compiler.is_dynamo_compiling() and features.numel() <= _FEW_FEATURES:
        return [(features * each).sum(dim=-1) for each in vectors]
    (_, heads, width), dtype = features.shape, torch.promote_types(features.dtype, vectors[0].dtype)
    blocks = torch.cat(vectors)[:, :, None] * torch.eye(heads, dtype=dtype, device=features.device)[:, :, None]
    with torch.autocast(features.device.type, enabled=False):
        rows, weights = features.flatten(1), blocks.reshape(-1, heads * width)
        if made_by and _may_fold(*made_by, rows):
            rows, weights = made_by[1], weights @ made_by[0].weight.to(dtype)
        return (rows.to(dtype) @ weights.T).chunk(len(vectors), dim=1)


def _may_fold(linear: Any, x: Tensor, result: Tensor) -> bool:
    """A frozen layer does not save `x` for the backward pass, so the caller may edit that before then."""
    if linear.bias is not None or not linear.weight.requires_grad:
        return False
    return result.dtype is x.dtype and x.dtype in (torch.float32, torch.float64) and x.shape[1] <= result.shape[1]


def _is_plain_linear(linear: Any) -> bool:
    """Whether it is a linear layer that does nothing else."""
    if type(linear) not in _LINEARS or type(linear).forward not in _LINEAR_FORWARDS or "forward" in linear.__dict__:
        return False
    return not any(linear.__dict__[name] for name in MODULE_HOOKS)


class _Attending(Accelerated):
    node_axis, reductions, drops_in_its_kernels = 0, ("sum",), True

    def obstacle(self) -> str:
        return super().obstacle() or (_TOO_WIDE if self.out_channels > _WIDEST else "")

    def on_kernels(
        self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None
    ) -> Tensor | None:
        route, edge_attr = self.routed(x, edge_index, edge_attr, None, return_attention_weights)
        return None if route is None else super().forward(x, route, edge_attr)

    def routed(self, x: Any, edge_index: Any, edge_attr: Any, size: Any, wants_weights: Any) -> tuple[Any, Any]:
        """Returns what `forward` gets as `edge_index` and `edge_attr`. A route of None falls back to PyG's code."""
        if wants_weights is not None:
            return self.refuse("the attention weights are returned"), None
        if (shape := self.shape_of(x, edge_index, size)) is None:
            return None, None
        if self.out_channels > _WIDEST_IN_FLOAT64 and (x if isinstance(x, Tensor) else x[0]).dtype is torch.float64:
            return self.refuse(_TOO_WIDE), None
        if not 0 <= self.dropout <= 1:
            return self.refuse("its dropout is not from 0 to 1"), None
        if not self.takes(edge_attr, edge_index):
            return self.refuse("edge_attr does not go with edge_dim, or is not floats for each edge"), None
        if not self.has_loops() or edge_attr is None:
            return self.route_for("looped" if self.has_loops() else "plain", shape, edge_index), edge_attr
        if not (self.negative_slope > 0 and _is_plain_linear(self.lin_edge)):  # the old loops must really go
            edge_index, edge_attr = loop.remove_self_loops(edge_index, edge_attr)
            edge_index, edge_attr = loop.add_self_loops(edge_index, edge_attr, self.fill_value, min(shape))
            return self.route_for("plain", shape, edge_index), edge_attr
        is_loop, nodes = edge_index[0] == edge_index[1], min(shape)
        edge_attr = edge_attr.masked_fill(is_loop if edge_attr.dim() == 1 else is_loop[:, None], 0)
        if isinstance(fill := self.fill_value, str):  # the old loops all go to a place before the first node's
            of_loops = loop.compute_loop_attr((edge_index + 1) * ~is_loop, edge_attr, 1 + nodes, False, fill)[1:]
        else:
            of_loops = loop.compute_loop_attr(edge_index, edge_attr, nodes, False, fill)
        return self.route_for("appended", shape, edge_index), torch.cat([edge_attr, of_loops])

    def has_loops(self) -> bool:
        return self.add_self_loops

    def takes(self, edge_attr: Any, edge_index: Tensor) -> bool:
        return edge_attr is None or (self.lin_edge is not None and is_per_edge(edge_attr, edge_index, 1, 2))

    def edge_features(self, edge_attr: Tensor | None) -> Tensor | None:
        if edge_attr is None:
            return None
        features = self.lin_edge(edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr)
        return features.unflatten(1, (self.heads, self.out_channels))

    def attended(self, route: Route, score: str, arrays: dict[str, Any], factor: float, dtype: torch.dtype) -> Tensor:
        if route.kind == "appended":
            bias = arrays["bias"] if score == "gat" else arrays["edges"].new_zeros(len(arrays["edges"]))
            arrays["bias"] = route.without_old_loops(bias, -torch.inf)
        cast = {name: None if each is None else each.to(dtype) for name, each in arrays.items()}
        matrix = route.matrix(cast["bias" if score == "gat" else "edges"])
        return torch_calls.attended(matrix, score, cast, factor, self.dropout if self.training else 0.0)


@stands_in
class GATConv(_Attending, gat_conv.GATConv):
    skipped_functions = places.attending_with_loops(gat_conv)

    def on_kernels(  # type: ignore[override]
        self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None, return_attention_weights: Any = None
    ) -> Tensor | None:
        """Calls the linear layers in the same order as PyG, so that lazy ones draw the same initial weights."""
        route, edge_attr = self.routed(x, edge_index, edge_attr, size, return_attention_weights)
        if route is None:
            return None
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        residual = None if self.res is None or targets is None else self.res(targets)
        is_plain = _is_plain_linear(self.lin)  # before it runs, since a hook may remove itself
        v = (self.lin_src if self.lin is None else self.lin)(sources).unflatten(1, (self.heads, -1))
        if isinstance(x, Tensor) and self.lin is not None:
            k, q = _terms(v, self.att_src, self.att_dst, made_by=(self.lin, x) if is_plain else None)
        else:
            (k,) = _terms(v, self.att_src)
            q = k.new_zeros((route.matrix().rows, self.heads))
            if targets is not None:
                projected = (self.lin_dst if self.lin is None else self.lin)(targets)
                (q,) = _terms(projected.unflatten(1, (self.heads, -1)), self.att_dst)
        edges = self.edge_features(edge_attr) if self.add_self_loops or edge_index.shape[1] else None
        arrays = {"V": v, "Q": q, "K": k, "bias": None if edges is None else _terms(edges, self.att_edge)[0]}
        out = self.attended(route, "gat", arrays, self.negative_slope, _result_dtype(v, k.dtype))
        out = out.flatten(1) if self.concat else out.mean(dim=1)
        out = out if residual is None else out + residual
        return out if self.bias is None else out + self.bias


@stands_in
class GATv2Conv(_Attending, gatv2_conv.GATv2Conv):
    skipped_functions = places.attending_with_loops(gatv2_conv)

    def edge_updater(self, edge_index: Any, *args: Any, **named: Any) -> Any:
        """Returns the attention weights' inputs in place of the weights, which the fused kernel never stores."""
        if isinstance(edge_index, Route):
            return named
        return gatv2_conv.GATv2Conv.edge_updater(self, edge_index, *args, **named)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        (v, q), edges = named["x"], self.edge_features(named["alpha"]["edge_attr"])
        arrays = {"V": v, "Q": q, "att": self.att[0].expand(v.shape[1:]), "edges": edges}
        return self.attended(route, "gatv2", arrays, self.negative_slope, v.dtype).to(_result_dtype(v, self.att.dtype))


@stands_in
class TransformerConv(_Attending, transformer_conv.TransformerConv):
    skipped_functions = places.attending(transformer_conv)

    def has_loops(self) -> bool:
        return False

    def takes(self, edge_attr: Any, edge_index: Tensor) -> bool:
        return edge_attr is None if self.lin_edge is None else is_per_edge(edge_attr, edge_index, 2)

    def on_route(self, route: Route, **named: Any) -> Tensor:
        v = named["value"]
        arrays = {"V": v, "Q": named["query"], "K": named["key"], "edges": self.edge_features(named["edge_attr"])}
        return self.attended(route, "dot", arrays, self.out_channels**-0.5, v.dtype).to(_result_dtype(v, v.dtype))
