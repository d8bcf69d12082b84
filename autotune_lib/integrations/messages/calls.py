"""Reads a call of torch: which function it is, whether it edits a tensor, and its arguments."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations.messages import rules
from autotune_lib.integrations.messages.values import Unfit, without

RESHAPES = ("view", "reshape", "flatten", "unflatten", "unsqueeze", "squeeze", "contiguous")
SLICES = ("getitem", "transpose", "permute", "movedim", "t", "narrow", "select", "chunk", "split", "unbind", "expand")
CASTS = ("to", "float", "double", "half", "bfloat16", "type_as", "clone")
FRESH = ("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
WITHOUT_ARITHMETIC = {*RESHAPES, *SLICES, *FRESH, "detach", "expand_as", "view_as", "reshape_as"}
_IN_PLACE = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "div", "idiv": "div", "ipow": "pow"}
_OTHER_EDITS = ("setitem", "iand", "ior", "ixor", "imod", "ifloordiv", "ilshift", "irshift", "set", "imatmul")
_SCATTERED = dict.fromkeys(("input", "dim", "index", "src"))
_PARAMETERS: dict[str, dict[str, Any]] = {
    "scatter_add": _SCATTERED,
    "scatter_reduce": _SCATTERED | {"reduce": None, "include_self": True},
    "index_add": dict.fromkeys(("input", "dim", "index", "source")),
    "index_select": dict.fromkeys(("input", "dim", "index")),
    "cat": {"tensors": None, "dim": 0},
    "sum": {"input": None, "dim": None, "keepdim": False},
    "linear": dict.fromkeys(("input", "weight", "bias")),
    "matmul": dict.fromkeys(("input", "other", "")),
}
SCATTERS = ("scatter_add", "scatter_reduce", "index_add")
_OWNERS = (torch, Tensor, torch.nn.functional)


@cache
def name_of(function: Any) -> tuple[str, bool]:
    """The name of one of torch's own functions or else "", and whether it edits its first argument."""
    spelt = getattr(function, "__name__", "")
    name = spelt.strip("_")
    edits = name in (*_IN_PLACE, *_OTHER_EDITS) or (spelt.endswith("_") and not spelt.endswith("__"))
    edits = edits or getattr(getattr(function, "_schema", None), "is_mutable", False)
    spellings = (spelt, f"__{name}__")
    is_torchs = any(
        getattr(owner, each, None) is function for owner in (*_OWNERS, torch._C.TensorBase) for each in spellings
    )
    name = "where_method" if function is Tensor.where else name  # its arguments are in another order
    return _IN_PLACE.get(name, name) if is_torchs else "", edits


def ids_along(index: Tensor, shape: Sequence[int], dim: int) -> Tensor:
    """The ids of a scatter's index, which must be the same for all features."""
    index = index.as_tensor() if hasattr(index, "as_tensor") else index
    if not rules.is_plain(index) or index.shape != shape:
        raise Unfit
    if any(
        stride and length > 1 for stride, length in zip(without(index.stride(), dim), without(shape, dim), strict=True)
    ):
        raise Unfit
    return index.as_strided((shape[dim],), (index.stride(dim),))


def is_basic(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return all(each is None or each is ... or type(each) in (int, slice) for each in parts)


def bound(name: str, arguments: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """The arguments of a call in their order, with their defaults."""
    parameters = _PARAMETERS[name]
    given = dict(zip(parameters, arguments, strict=False)) | named
    if len(arguments) > len(parameters) or given.keys() - parameters.keys():
        raise Unfit
    return list((parameters | given).values())
