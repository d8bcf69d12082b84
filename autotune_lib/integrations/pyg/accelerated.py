"""What the accelerated layers share: deciding whether a call can run exactly as in PyG."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from autotune_lib.integrations.pyg.glances import Glance
from autotune_lib.integrations.pyg.routes import Route
from autotune_lib.integrations.torch_operator import is_traced, is_transformed

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_STEPS = ("propagate", "message", "aggregate", "edge_update")
_HOOKS = tuple(f"_{step}_forward_{when}hooks" for step in _STEPS for when in ("", "pre_"))
_METHODS = ("message", "aggregate", "update", "edge_update", "propagate", "edge_updater")
_MOST_ITEMS = 2**30


def is_dense(tensor: Any, like: Tensor) -> bool:
    return (
        isinstance(tensor, Tensor)
        and tensor.dtype in _FLOATS
        and tensor.layout is torch.strided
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
def _is_exporting() -> bool:
    """Asked outside the trace, since torch 2.11 answers yes inside any."""
    return torch.compiler.is_exporting()


def _setting(edge_index: Tensor) -> str:
    if _is_exporting() or is_transformed() or (not torch.compiler.is_dynamo_compiling() and is_traced()):
        return "the call is traced or transformed"
    if not torch.compiler.is_dynamo_compiling() and edge_index.is_cuda and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured, and must follow what edge_index holds at each replay"
    return ""


class Accelerated(MessagePassing):
    """Comes before one of PyG's layers among a class's bases. Its `forward` passes that layer a `Route`, if it can."""

    node_axis, reductions = -2, tuple(REDUCTIONS.values())
    last_obstacle = ""  # what sent the last call to PyG's code

    def obstacle(self) -> str:
        """Why no call can run on our kernels as the layer now is, if anything."""
        if self._explain:
            return "an explainer is at work"
        own, aggregation = self.__dict__, self.aggr_module
        for name in _HOOKS:
            if own[name]:
                return "it has hooks on its messages"
        for name in _METHODS:
            if name in own and (name != "propagate" or own[name].__func__ is not Accelerated.propagate):
                return f"its {name} has been replaced"
        if REDUCTIONS.get(type(aggregation)) not in self.reductions:
            return f"it aggregates with {type(aggregation).__name__}"
        if aggregation._forward_hooks or aggregation._forward_pre_hooks:
            return "it has hooks on its aggregation"
        if self.flow != "source_to_target" or self.node_dim != self.node_axis or self._decomposed_layers != 1:
            return "its flow, node_dim or decomposed_layers is not the usual one"
        return ""

    def shape_of(self, x: Any, edge_index: Any, size: Any = None) -> tuple[int, int] | None:
        """(targets, sources), or None if this call is for PyG's code."""
        sources, targets = x if isinstance(x, tuple | list) and len(x) == 2 else (x, None)
        if obstacle := self.obstacle():
            return self.refuse(obstacle)
        if not is_ids(edge_index, 2) or edge_index.shape[0] != 2 or edge_index.shape[1] > _MOST_ITEMS:
            return self.refuse("edge_index is not a plain int64 tensor of two rows")
        for each in (sources, sources if targets is None else targets):
            if not is_dense(each, edge_index) or each.dim() != 2 or 0 in each.shape:
                return self.refuse("x is not a dense matrix of floats with some nodes, beside edge_index")
        cols = sources.shape[0]
        rows = cols if isinstance(x, Tensor) else None if targets is None else targets.shape[0]
        if size is not None and (size[0] != cols or not size[1] or (rows is not None and size[1] != rows)):
            return self.refuse("size is not that of x")
        if obstacle := _setting(edge_index):
            return self.refuse(obstacle)
        if not torch.compiler.is_dynamo_compiling() and self.last_obstacle:
            self.last_obstacle = ""
        return size[1] if size is not None else cols if rows is None else rows, cols

    def refuse(self, obstacle: str) -> Any:
        """Notes it, and gives None."""
        if not torch.compiler.is_dynamo_compiling():
            self.__dict__["last_obstacle"] = obstacle

    @property
    def reduction(self) -> str:
        return REDUCTIONS[type(self.aggr_module)]

    def propagate(self, edge_index: Any, size: Any = None, **named: Any) -> Tensor:
        if isinstance(edge_index, Route | Glance):
            return self.on_route(edge_index, **named)
        if self._explain or self._decomposed_layers != 1:  # which the code that PyG generates for a class leaves out
            return MessagePassing.propagate(self, edge_index, size, **named)
        return super().propagate(edge_index, size=size, **named)

    def on_route(self, route: Any, **named: Any) -> Tensor:
        """Takes what PyG's `forward` gives `propagate`."""
        x = named["x"]
        return route.reduced(x if isinstance(x, Tensor) else x[0], named.get("edge_weight"), self.reduction)

    # PyG puts these in the place of an instance's `propagate`, when an explainer starts and ends.
    _orig_propagate = _jinja_propagate = propagate

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """An unpickled layer has PyG generate the code of its class, which would take the place of ours."""
        plain: Any = object.__new__(type(self).__bases__[-1])
        plain.__dict__.update(inspector=self.inspector, fuse=self.fuse)
        plain._set_jittable_templates(raise_on_error)
