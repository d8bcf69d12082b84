"""Reads a call of torch: which function it is, and its arguments."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.immutable_collections import immutable_list

from autotune_lib.integrations.messages import rules
from autotune_lib.integrations.messages.values import Unfit, Value, without

RESHAPES = ("view", "reshape", "flatten", "unflatten", "unsqueeze", "squeeze", "contiguous")
SLICES = ("getitem", "transpose", "permute", "movedim", "t", "narrow", "select", "chunk", "split", "unbind", "expand")
CASTS = ("to", "float", "double", "half", "bfloat16", "type_as", "clone")
FRESH = ("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
WITHOUT_ARITHMETIC = {*RESHAPES, *SLICES, *FRESH, "detach", "expand_as", "view_as", "reshape_as"}
_IN_PLACE = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "div", "idiv": "div", "ipow": "pow"}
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
GATHERS, PRODUCTS = ("index_select", "embedding", "getitem"), ("linear", "matmul")
SCATTERS = ("scatter_add", "scatter_reduce", "index_add")
_SEQUENCES: dict[type, type] = {list: list, tuple: tuple, immutable_list: list}
_OWNERS = (torch, Tensor, torch.nn.functional, torch._C.TensorBase, torch._C._sparse)


@cache
def name_of(function: Any) -> str:
    """The name of one of torch's own functions, the same for its form in place, or else nothing."""
    name = (spelt := getattr(function, "__name__", "")).strip("_")
    if not any(getattr(owner, each, None) is function for owner in _OWNERS for each in (spelt, f"__{name}__")):
        return ""
    if function is Tensor.where:  # its arguments come in another order than those of `torch.where`
        return "where_method"
    return _IN_PLACE.get(name, name)


def has_values(given: Sequence[Any]) -> bool:
    return any(type(each) is Value or (type(each) in (list, tuple) and has_values(each)) for each in given)


def with_values(given: Any, value_of: Callable[[Tensor], Any]) -> Any:
    """The same lists, tuples and dicts with what `value_of` gives for their tensors."""
    if isinstance(given, Tensor):
        return value_of(given)
    if type(given) is dict:
        return {key: with_values(each, value_of) for key, each in given.items()}
    kind = _SEQUENCES.get(type(given))
    return kind([with_values(each, value_of) for each in given]) if kind else given


def ids_along(index: Tensor, shape: Sequence[int], dim: int) -> Tensor:
    """The ids of a scatter's index, which must be the same for all features."""
    index = index.as_tensor() if hasattr(index, "as_tensor") else index
    if not rules.is_plain(index) or index.shape != shape:
        raise Unfit
    if any(
        stride and length > 1 for stride, length in zip(without(index.stride(), dim), without(shape, dim), strict=True)
    ):
        raise Unfit
    return index[tuple(slice(None) if each == dim else 0 for each in range(len(shape)))]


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
