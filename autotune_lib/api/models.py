"""Runs an unmodified PyTorch Geometric model on our kernels."""

import sys
from typing import Any, NamedTuple, TypeVar

Model = TypeVar("Model")  # a torch.nn.Module


class Layer(NamedTuple):
    """One of a model's message-passing layers, as `at.layers` lists it. Print it to read it.

    name, kind: its place in the model, and its class.
    why_not: what makes it, or made its last call, run on PyG's own code. It is empty if it runs on our kernels.

    >>> print(at.Layer("convs.0", "GCNConv", ""))
    convs.0 (GCNConv): our kernels
    """

    name: str
    kind: str
    why_not: str

    @property
    def is_accelerated(self) -> bool:
        return not self.why_not

    def __str__(self) -> str:
        where = f"PyG's code, because {self.why_not}" if self.why_not else "our kernels"
        return f"{self.name or 'the model'} ({self.kind}): {where}"


def _swapping(model: Any) -> Any:
    """None if no model can have a layer of PyG's, which need not even be installed."""
    if not isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
        raise TypeError(f"model is a {type(model).__name__}: pass a torch.nn.Module")
    if "torch_geometric" not in sys.modules:
        return None
    from autotune_lib.integrations.pyg import swapping

    return swapping


def accelerate(model: Model) -> Model:
    """Makes the PyG layers in `model` run on our kernels, and returns that same model. Call it as before.

    Its outputs, gradients and `state_dict` stay PyG's. Whatever cannot run exactly so goes to PyG's own code, which
    `at.layers` tells.

    >>> model = at.accelerate(torch_geometric.nn.GCN(8, 16, num_layers=2))
    >>> model(torch.ones(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 16])
    """
    if swapping := _swapping(model):
        swapping.swap(model)
    return model


def layers(model: Any) -> list[Layer]:
    """Each message-passing layer of `model`, with whether it runs on our kernels, and if not, why.

    >>> print(*at.layers(at.accelerate(torch_geometric.nn.GraphSAGE(8, 16, num_layers=1, aggr="median"))))
    convs.0 (SAGEConv): PyG's code, because it aggregates with MedianAggregation
    """
    swapping = _swapping(model)
    return [Layer(*each) for each in swapping.obstacles(model)] if swapping else []
