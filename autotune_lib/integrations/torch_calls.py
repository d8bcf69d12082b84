"""The public calls on torch tensors, where torch must see them. torch.compile traces this file."""

from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations import torch_gradients
from autotune_lib.integrations import torch_ops as ops
from autotune_lib.integrations.handles import Handle

torch_gradients.register()


def _cast(operands: dict[str, Any], dtype: torch.dtype | None = None) -> list[Any]:
    """As autocast would, which leaves float64 alone."""
    for name, each in operands.items():
        if not isinstance(each, Tensor) and (each is not None or name not in ("values", "bias")):
            raise TypeError(f"{name} must be a torch array, as another operand is")
    tensors = list(operands.values())
    if not torch.is_autocast_enabled(place := tensors[0].device.type):
        return tensors
    dtype = dtype or torch.get_autocast_dtype(place)
    eligible = (torch.float32, torch.float16, torch.bfloat16)
    return [each.to(dtype) if each is not None and each.dtype in eligible else each for each in tensors]


def spmm(matrix: Handle, x: Any, values: Any, reduce: str) -> Tensor:
    return ops.spmm(matrix.key, matrix.rows, False, *_cast({"X": x, "values": values}), reduce)


def sddmm(matrix: Handle, q: Any, k: Any) -> Tensor:
    return ops.sddmm(matrix.key, matrix.nnz, *_cast({"Q": q, "K": k}))


def softmax(matrix: Handle, scores: Any) -> Tensor:
    return ops.softmax(matrix.key, *_cast({"s": scores}, torch.float32))


def attention(matrix: Handle, q: Any, k: Any, v: Any, scale: float | None, bias: Any) -> Tensor:
    if isinstance(scale, Tensor) and scale.requires_grad:
        raise TypeError("scale has no gradient: to learn it, multiply Q by it")
    q, k, v, bias = _cast({"Q": q, "K": k, "V": v, "bias": bias})
    return ops.attention(matrix.key, matrix.nnz, q, k, v, None if scale is None else float(scale), bias)
