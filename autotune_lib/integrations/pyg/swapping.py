"""Swaps the class of each supported layer in a model for its accelerated subclass, and swaps it back."""

from collections.abc import Iterator
from typing import Any

from torch_geometric.nn import MessagePassing

from autotune_lib.integrations.pyg import attentions, convolutions  # noqa: F401  (they fill STAND_INS)
from autotune_lib.integrations.pyg.accelerated import NOTES, STAND_INS, Accelerated, is_class_method


def _change_class(layer: Any, kind: type) -> None:
    if is_class_method(layer, "propagate"):
        del layer.propagate
    layer.__class__ = kind


def swap(model: Any) -> None:
    for layer in model.modules():
        if ours := STAND_INS.get(type(layer)):
            _change_class(layer, ours)


def has_accelerated_layer(model: Any) -> bool:
    return any(isinstance(layer, Accelerated) and not layer.obstacle() for layer in model.modules())


def _without_ours(kind: Any) -> type:
    """Returns the unaccelerated class. A subclass that FSDP or a parametrization derived from ours is rebuilt."""
    if not issubclass(kind, Accelerated):
        return kind
    if kind is STAND_INS[kind.pyg_class]:
        return kind.pyg_class
    members = {name: each for name, each in vars(kind).items() if name != "code_checks"}
    return type(kind.__name__, tuple(map(_without_ours, kind.__bases__)), members)


def swap_back(model: Any) -> None:
    for layer in model.modules():
        if isinstance(layer, Accelerated):
            _change_class(layer, _without_ours(type(layer)))
            for name in NOTES:
                layer.__dict__.pop(name, None)


def _why_not(layer: Any) -> str:
    if isinstance(layer, Accelerated):
        if "forward" in vars(layer) and not layer.is_forward_wrapped and not is_class_method(layer, "forward"):
            return "its forward has been replaced"
        return layer.obstacle() or layer.last_obstacle
    if type(layer) in STAND_INS:
        return "it has not been accelerated"
    known = next((each.__name__ for each in STAND_INS if isinstance(layer, each)), None)
    return f"it is a subclass of {known}, whose code may differ" if known else "there is no kernel for this class"


def obstacles(model: Any) -> Iterator[tuple[str, str, str]]:
    """Each message-passing layer's name and class, and why it does not run on our kernels, if anything."""
    for name, layer in model.named_modules():
        if isinstance(layer, MessagePassing):
            yield name, type(layer).__name__, _why_not(layer)
