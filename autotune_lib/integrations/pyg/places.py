"""Where PyG keeps the code that our kernels stand in for. torch.compile traces this file."""

import sys
from typing import Any

import torch
from torch_geometric import utils
from torch_geometric.nn.aggr import base as aggregation_base
from torch_geometric.nn.conv import gcn_conv

from autotune_lib.integrations.pyg.known_code import Place

_GATHERING = ("_check_input", "_set_size", "_collect", "_lift", "_index_select", "_index_select_safe")
_SHARED = (*_GATHERING, "propagate", "collect", "aggregate", "update", "edge_updater", "edge_collect")
METHODS = (*_SHARED, "message", "edge_update")  # the methods that `forward` calls, directly or not
AGGREGATION_METHODS = ("forward", "reduce")


def in_module(module: Any, *names: str) -> tuple[Place, ...]:
    """Returns the places of these names in `module`. Each module that imports a function can have it replaced."""
    return tuple(Place(module, name, name) for name in names)


def _utilities(name: str) -> Any:
    """Returns a submodule of PyG's `utils`, or `utils` itself if this PyG lacks it and so is unknown code anyway."""
    return sys.modules.get(f"{utils.__name__}.{name}", utils)


_SCATTERING = (*in_module(aggregation_base, "scatter"), *in_module(_utilities("_scatter"), "broadcast"))
_LOOPS = in_module(utils.loop, "compute_loop_attr", "maybe_num_nodes", "scatter")
_GCN_NORM = in_module(gcn_conv, "gcn_norm", "add_remaining_self_loops", "maybe_num_nodes", "scatter")
_SOFTMAX = in_module(_utilities("_softmax"), "maybe_num_nodes", "scatter")


def normalising(module: Any) -> tuple[Place, ...]:
    return *in_module(module, "gcn_norm"), *_GCN_NORM, *_LOOPS


def dropping(module: Any) -> tuple[Place, ...]:
    return *in_module(module, "F"), *in_module(torch.nn.functional, "dropout")


def attending(module: Any) -> tuple[Place, ...]:
    return *in_module(module, "softmax"), *_SOFTMAX, *dropping(module)


def attending_with_loops(module: Any) -> tuple[Place, ...]:
    loops = in_module(module, "remove_self_loops", "add_self_loops")
    return *attending(module), *in_module(torch.nn.functional, "leaky_relu"), *loops, *_LOOPS


def places_of(kind: Any, aggregation: type) -> list[Place]:
    """Lists the places to check for one of our classes, including the PyG methods that the class overrides."""
    layer = kind.pyg_class.__name__
    return [
        Place(kind.pyg_class, "forward", f"{layer}.forward"),
        *[Place(kind, name, f"{layer}.{name}") for name in ("forward", "message", "edge_update")],
        *[Place(kind.pyg_class, name, f"MessagePassing.{name}") for name in ("propagate", "edge_updater")],
        *[Place(kind, name, f"MessagePassing.{name}") for name in _SHARED],
        Place(aggregation, "forward", f"{aggregation.__name__}.forward"),
        *[Place(aggregation, name, f"Aggregation.{name}") for name in ("__call__", "reduce")],
        *_SCATTERING,
        *kind.skipped_functions,
    ]
