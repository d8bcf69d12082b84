"""Swaps the class of each message-passing layer in a model for its accelerated subclass, and swaps it back."""

from collections.abc import Iterator
from typing import Any

from torch.nn.utils.parametrize import is_parametrized
from torch_geometric.nn import MessagePassing

from autotune_lib.integrations.messages.compiled import SUMMARIES
from autotune_lib.integrations.pyg import attentions, convolutions  # noqa: F401  (they fill STAND_INS)
from autotune_lib.integrations.pyg.accelerated import STAND_INS, Accelerated
from autotune_lib.integrations.pyg.fused import NOTES, Fused, fused_class, is_class_method


def _change_class(layer: Any, kind: type) -> None:
    if is_class_method(layer, "propagate"):
        del layer.propagate
    layer.__class__ = kind


def swap(model: Any) -> None:
    for layer in model.modules():
        if ours := STAND_INS.get(type(layer)):
            _change_class(layer, ours)
        elif isinstance(layer, MessagePassing) and not isinstance(layer, Fused) and not is_parametrized(layer):
            _change_class(layer, fused_class(type(layer)))


def _without_ours(kind: Any) -> type:
    """Returns the unaccelerated class. A subclass that FSDP or a parametrization derived from ours is rebuilt."""
    if not issubclass(kind, Fused):
        return kind
    if "pyg_class" in vars(kind):
        return kind.pyg_class
    members = {name: each for name, each in vars(kind).items() if name != "code_checks"}
    return type(kind.__name__, tuple(map(_without_ours, kind.__bases__)), members)


def swap_back(model: Any) -> None:
    for layer in model.modules():
        if isinstance(layer, Fused):
            _change_class(layer, _without_ours(type(layer)))
            for name in NOTES:
                layer.__dict__.pop(name, None)


def _why_not(layer: Any) -> str:
    if not isinstance(layer, Fused):
        return "it has not been accelerated"
    if not isinstance(layer, Accelerated):
        if "propagate" in vars(layer) and not is_class_method(layer, "propagate"):
            return "its propagate has been replaced, as decomposed_layers and explainers do"
        return layer.last_obstacle
    if "forward" in vars(layer) and not layer.is_forward_wrapped and not is_class_method(layer, "forward"):
        return "its forward has been replaced"
    return layer.obstacle() or layer.last_obstacle


def descriptions(model: Any) -> Iterator[tuple[str, str, str, str]]:
    """The fields of an `at.Layer` for each message-passing layer."""
    for name, layer in model.named_modules():
        if isinstance(layer, MessagePassing):
            why_not, work = _why_not(layer), getattr(layer, "last_work", "")
            if summary := SUMMARIES.get(getattr(layer, "last_trace", "")):
                why_not, work = why_not if isinstance(layer, Accelerated) else summary[0], summary[1]
            if why_not and work:
                why_not, work = "", f"{work}; it left its own kernels because {why_not}"
            yield name, type(layer).__name__, why_not, work
