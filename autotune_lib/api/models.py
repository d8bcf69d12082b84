"""Runs an unmodified PyTorch Geometric model on our kernels, and replays its training step."""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from autotune_lib.api import extensions

Model = TypeVar("Model")  # a torch.nn.Module


class Layer(NamedTuple):
    """One of a model's message-passing layers, as `at.layers` lists it. Print it to read it.

    name, kind: its place in the model, and its class.
    why_not: why the layer does not run on our kernels, or did not in its last call. It is empty if the layer does.
    work: what its last call ran on generated kernels, and what stopped the rest. It is empty if none were generated.

    >>> print(at.Layer("convs.0", "GCNConv", ""))
    convs.0 (GCNConv): our kernels
    """

    name: str
    kind: str
    why_not: str
    work: str = ""

    @property
    def is_accelerated(self) -> bool:
        return not self.why_not

    def __str__(self) -> str:
        where = f"PyG's code, because {self.why_not}" if self.why_not else "our kernels"
        return f"{self.name or 'the model'} ({self.kind}): {where}" + f", which {self.work}" * bool(self.work)


def _swapping(model: Any) -> Any:
    """Returns the module that swaps PyG's layers, or None if PyG has not been imported. It need not be installed."""
    if not isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
        raise TypeError(f"model is a {type(model).__name__}: pass a torch.nn.Module")
    return extensions.load["pyg"]() if "torch_geometric" in sys.modules else None


def accelerate(model: Model) -> Model:
    """Makes the PyG layers in `model` run on our kernels, and returns that same model. Call it as before.

    Its outputs, gradients and `state_dict` stay the same as PyG's. A layer for which they would differ runs PyG's
    own code, and `at.layers` says why. A warning is given if the model has no message-passing layer.

    >>> model = at.accelerate(torch_geometric.nn.GCN(8, 16, num_layers=2))
    >>> model(torch.ones(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 16])
    """
    if swapping := _swapping(model):
        swapping.swap(model)
    if not layers(model):
        reason = "it has no message-passing layer of PyG's"
        warnings.warn(f"at.accelerate can run no layer of this model on our kernels: {reason}", stacklevel=2)
    return model


def restore(model: Model) -> Model:
    """Undoes `at.accelerate`, and returns that same model. TorchScript and `torch.package` need that.

    >>> model = at.restore(at.accelerate(torch_geometric.nn.GCNConv(8, 16)))
    >>> type(model) is torch_geometric.nn.GCNConv
    True
    """
    if swapping := _swapping(model):
        swapping.swap_back(model)
    return model


def layers(model: Any) -> list[Layer]:
    """Each message-passing layer of `model`, with whether it runs on our kernels, and if not, why.

    Each entry describes the layer's last call, eager or compiled. Before the first call, it says what to expect.

    >>> print(*at.layers(at.accelerate(torch_geometric.nn.GraphSAGE(8, 16, num_layers=1))))
    convs.0 (SAGEConv): our kernels
    """
    swapping = _swapping(model)
    return [Layer(*each) for each in swapping.descriptions(model)] if swapping else []


def graphed(step: Callable[..., Any]) -> Any:
    """Returns a function that takes the same step, but after a few calls replays it as a CUDA graph.

    `step` runs both passes and the optimizer. It takes tensors, or PyG's `Data`, `Batch` or `HeteroData`, and returns
    tensors. Batches of changing sizes are padded where that is exact. A step that cannot be replayed runs as it is, and
    the function's `why_not` then tells why. It is empty after a replay.

    >>> step = at.graphed(lambda x: x.sum())
    >>> step(torch.ones(3))
    tensor(3.)
    >>> step.why_not
    "the step's tensors are not on a GPU"
    """
    if not callable(step):
        raise TypeError(f"step is a {type(step).__name__}: pass a function that takes one training step")
    return extensions.load["graphed"]().GraphedStep(step)
