"""Gives each of a model's layers that we know the class that runs it on our kernels."""

from collections.abc import Iterator
from typing import Any

from torch_geometric.nn import MessagePassing

from autotune_lib.integrations.pyg import attentions, convolutions
from autotune_lib.integrations.pyg.accelerated import Accelerated

_OURS = {
    each.__bases__[-1]: each
    for module in (attentions, convolutions)
    for name, each in vars(module).items()
    if isinstance(each, type) and issubclass(each, Accelerated) and each.__bases__[-1].__name__ == name
}


def swap(model: Any) -> None:
    for layer in model.modules():
        if ours := _OURS.get(plain := type(layer)):
            # An explainer leaves PyG's own method on the instance.
            if getattr(vars(layer).get("propagate"), "__func__", None) in (
                plain._orig_propagate,
                plain._jinja_propagate,
            ):
                del layer.propagate
            layer.__class__ = ours


def obstacles(model: Any) -> Iterator[tuple[str, str, str]]:
    """Each message-passing layer's name and class, and why it runs on PyG's code if it does."""
    for name, layer in model.named_modules():
        if isinstance(layer, Accelerated):
            yield name, type(layer).__name__, layer.obstacle() or layer.last_obstacle
        elif isinstance(layer, MessagePassing):
            known = next((each.__name__ for each in _OURS if isinstance(layer, each)), None)
            why = (
                f"it is a subclass of {known}, whose code may differ" if known else "there is no kernel for this class"
            )
            yield name, type(layer).__name__, "it has not been accelerated" if type(layer) in _OURS else why
