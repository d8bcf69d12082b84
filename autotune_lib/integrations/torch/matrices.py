"""Makes matrices from torch tensors, and tensors from matrices."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _functorch

from autotune_lib.api import conversion
from autotune_lib.api.sparse_matrix import SparseMatrix, of_stored, wrap
from autotune_lib.gpu.arrays import HOST, device_of, library_of
from autotune_lib.integrations.torch.edge_matrix import edge_matrix
from autotune_lib.integrations.torch.entries import entries_of
from autotune_lib.integrations.torch_values import Learned, is_variable, may_learn
from autotune_lib.matrix.construct import checked_shape

T = TypeVar("T")
_ANY_TENSOR = torch.empty(0, device="cpu")


def _outside_torch(function: Callable[..., T], *arguments: Any) -> T:
    """Calls it on the numbers themselves, out of sight of torch.compile and torch.func."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_outside_torch)(function, *arguments)
    library_of(_ANY_TENSOR, "matrix").check_untraced("the making of a matrix: make it outside")
    if not torch._C._are_functorch_transforms_active():
        return function(*arguments)
    with torch._C._DisableFuncTorch():
        return function(*map(_unwrapped, arguments))


def _unwrapped(argument: Any) -> Any:
    while isinstance(argument, Tensor) and _functorch.is_functorch_wrapped_tensor(argument):
        if _functorch.is_batchedtensor(argument):
            raise RuntimeError("vmap cannot batch a matrix's indices: make one block-diagonal matrix of the samples")
        argument = _functorch.get_unwrapped(argument)
    return argument


def _is_learned(values: Any) -> bool:
    return isinstance(values, Tensor) and (
        torch.compiler.is_dynamo_compiling() or may_learn(values) or is_variable(values)
    )


def _with_edges(rows: Any, cols: Any, values: Any, shape: Any) -> SparseMatrix:
    if shape is not None and (stored := edge_matrix(rows, cols, values, checked_shape(shape))):
        return of_stored(stored)
    return wrap(conversion.convert_entries(rows, cols, values, shape))


def from_edges(rows: Any, cols: Any, values: Any, shape: Any) -> SparseMatrix:
    is_learned = _is_learned(values)
    matrix = _outside_torch(_with_edges, rows, cols, None if is_learned else values, shape)
    matrix._learned, matrix._is_from_torch = Learned(values, matrix.nnz) if is_learned else None, True
    return matrix


def _with_sparse(sparse: Tensor) -> SparseMatrix:
    matrix = wrap(conversion.convert(sparse.detach()))
    matrix._learned = Learned.of_sparse(sparse, matrix.nnz) if may_learn(sparse) else None
    matrix._is_from_torch = True
    return matrix


def from_sparse(sparse: Tensor) -> SparseMatrix:
    return _outside_torch(_with_sparse, sparse)


def with_learned(matrix: SparseMatrix, values: Tensor) -> SparseMatrix | None:
    """None if the values can simply be copied."""
    if not _is_learned(values):
        return None
    changed = SparseMatrix(matrix)
    changed._learned, changed._is_from_torch = Learned(values, matrix.nnz), True
    return changed


def _listed(matrix: SparseMatrix) -> tuple[Tensor, Tensor, Tensor]:
    index = device_of(matrix._stored.state().matrix.indptr)
    like = torch.empty(0, device="cpu" if index == HOST else f"cuda:{index}")
    return entries_of(matrix._stored.state(), like, matrix._value_dtype("float32"))


def to_edges(matrix: SparseMatrix) -> tuple[Tensor, Tensor, Tensor]:
    rows, cols, values = _outside_torch(_listed, matrix)
    if matrix._learned is not None:
        values = matrix._learned.now().clone()
        rows, cols = rows.to(values.device), cols.to(values.device)
    return (cols, rows, values) if matrix._is_transposed else (rows, cols, values)
