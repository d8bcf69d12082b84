"""The public calls on torch tensors. torch.compile traces this file."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.integrations.torch import gradients, ops, unfused
from autotune_lib.integrations.torch.handles import Handle, Matrix, hold
from autotune_lib.integrations.torch.operator import is_transformed
from autotune_lib.integrations.torch_values import HALVES, is_variable
from autotune_lib.ops.attend import ATTENDED
from autotune_lib.ops.spmm import EXTREMES
from autotune_lib.selection.options import current_options

gradients.register()

_CAST = (torch.float32, *HALVES)  # autocast leaves float64 alone
_NUMBERS = (float, Real)  # `float` comes first, since isinstance checks it faster
_OPTIONAL = ("values", "bias", "edges")


def matrix_of(A: SparseMatrix, like: Tensor) -> Matrix:
    """Returns the matrix as an operator takes it: a `MatrixRef`, or a `Handle` under torch.compile."""
    if not torch.compiler.is_dynamo_compiling():
        return MatrixRef(A._stored, A._is_transposed, current_options())
    key, rows, cols, nnz = A._sizes()
    is_held = torch.is_grad_enabled() and not is_transformed()
    return Handle(key, A._is_transposed, rows, cols, nnz, hold(key, like.detach()) if is_held else None)


def _cast(operands: dict[str, Any], dtype: torch.dtype | None = None) -> list[Any]:
    """Checks that the operands are tensors. Under autocast, casts them to `dtype` or else to autocast's dtype."""
    for name, each in operands.items():
        if not isinstance(each, Tensor) and (each is not None or name not in _OPTIONAL):
            raise TypeError(f"{name} must be a torch array, as another operand is")
    tensors = list(operands.values())
    if not torch.is_autocast_enabled(place := "cuda" if tensors[0].is_cuda else tensors[0].device.type):
        return tensors
    dtype = dtype or torch.get_autocast_dtype(place)
    return [each.to(dtype) if each is not None and each.dtype in _CAST else each for each in tensors]


def spmv(A: SparseMatrix, x: Tensor, alpha: Any, beta: Any) -> Tensor:
    if beta:
        raise ValueError("beta scales what `out` holds: pass `out`, or leave beta at 0")
    is_number = isinstance(alpha, _NUMBERS)
    if not (is_number or (isinstance(alpha, Tensor) and not alpha.dim() and not alpha.is_complex())):
        raise TypeError(f"alpha is a {type(alpha).__name__}: pass a real number")
    if x.dtype in HALVES:
        (x,) = _cast({"x": x}, torch.float32)
    if A._learned is not None and x.dim() == 1 and x.dtype in (torch.float32, torch.float64):
        y = ops.spmm(matrix_of(A, x), x[:, None], A._learned.for_spmm(x), "sum").squeeze(1)
    elif not is_number or torch.compiler.is_dynamo_compiling():  # torch.compile would recompile for each alpha
        y = ops.spmv(matrix_of(A, x), x, 1.0, 0.0)
    else:
        return ops.spmv(matrix_of(A, x), x, float(alpha), 0.0)
    return y if is_number and alpha == 1 else alpha * y


def spmm(A: SparseMatrix, x: Tensor, values: Any, reduce: str) -> Tensor:
    if values is None and A._learned is not None:
        values = A._learned.for_spmm(x, reduce)
    cast_x, cast_values = _cast({"X": x, "values": values})
    # float16 would round some values to infinity or zero.
    if cast_values is not values and cast_values.dtype == torch.float16:
        cast_values = values.float()
    return (reduced if reduce in EXTREMES else ops.spmm)(matrix_of(A, x), cast_x, cast_values, reduce)


def reduced(matrix: Matrix, x: Tensor, values: Tensor | None, reduce: str) -> Tensor:
    is_learning = x.requires_grad or (values is not None and values.requires_grad)
    if reduce in EXTREMES and is_learning and torch.is_grad_enabled():
        return ops.extremes(matrix, x, values, reduce)[0]
    return ops.spmm(matrix, x, values, reduce)


def sddmm(A: SparseMatrix, q: Tensor, k: Any) -> Tensor:
    return ops.sddmm(matrix_of(A, q), *_cast({"Q": q, "K": k}))


def softmax(A: SparseMatrix, scores: Tensor) -> Tensor:
    return ops.softmax(matrix_of(A, scores), *_cast({"s": scores}, torch.float32))


def number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and is_variable(value):
        raise TypeError(
            f"{name} has no gradient, and is not traced: pass a number" + ", or multiply Q by it" * (name == "scale")
        )
    return float(value)


def attention(A: SparseMatrix, q: Tensor, k: Any, v: Any, scale: float | None, bias: Any) -> Tensor:
    q, k, v, bias = _cast({"Q": q, "K": k, "V": v, "bias": bias})
    return ops.attention(matrix_of(A, q), q, k, v, bias, None if scale is None else number("scale", scale))


def attend(A: SparseMatrix, score: str, arrays: dict[str, Any], factor: float, dropout: float) -> Tensor:
    """`arrays` has the operands that the score takes, by name."""
    given = dict(zip(arrays, _cast(arrays), strict=True))
    return attended(
        matrix_of(A, given["V"]), score, given, number("scale" if score == "dot" else "slope", factor), dropout
    )


def attended(matrix: Matrix, score: str, arrays: dict[str, Any], factor: float, dropout: float) -> Tensor:
    v, q, k, att, bias, edges = (arrays.get(name) for name in ATTENDED)
    if score == "dot" and bias is None and edges is None and not dropout:
        return ops.attention(matrix, q, k, v, None, factor)
    seed = torch.randint(2**62, (1,), device=arrays["V"].device) if dropout else None
    operands = (v, q, k, att, bias, edges, seed, factor, float(dropout), score)
    if gradients.fits_the_kernels(v, *[q] * (score == "dot")):
        return ops.attend(matrix, *operands)
    return unfused.attend(matrix, *operands)


def gine(A: SparseMatrix, x: Tensor, edges: Tensor) -> Tensor:
    return ops.gine(matrix_of(A, x), *_cast({"X": x, "edges": edges}))
