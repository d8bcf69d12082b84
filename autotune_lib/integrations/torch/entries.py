"""A matrix's entries as new tensors, on the device and the current stream of another tensor."""

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef
from autotune_lib.gpu.arrays import HOST, library_of
from autotune_lib.matrix.dtypes import NORMAL_RANGE
from autotune_lib.programs.device_matrix import on_host
from autotune_lib.programs.listing import host_entries
from autotune_lib.runtime.state import MatrixState


def value_dtype(state: MatrixState, x: Tensor) -> str:
    """The type in which SpMM with `x` takes the stored values."""
    name = library_of(x, "X").dtype_name(x.dtype)
    return "float32" if name in NORMAL_RANGE and not state.fits_values_in(name) else name


def _fill(state: MatrixState, dtype: str | None, *tensors: Tensor | None) -> bool:
    """Fills the tensors with a kernel that lists the entries. Returns False, doing nothing, for host tensors."""
    first = next(each for each in tensors if each is not None)
    library = library_of(first, "rows")
    if (index := library.view(first).device) == HOST:
        return False
    if len(first):
        stream = library.stream(index)
        state.listing(index, stream, dtype)(stream, *(0 if each is None else each.data_ptr() for each in tensors))
    return True


def entries_of(state: MatrixState, like: Tensor, dtype: str | None) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and values in the caller's order. Without a `dtype` the values are left out."""
    nnz, kind = state.matrix.nnz, getattr(torch, dtype or "float32")
    rows, columns = (like.new_empty(nnz, dtype=torch.int64) for _ in range(2))
    values = like.new_empty(nnz if dtype else 0, dtype=kind)
    if not _fill(state, dtype, rows, columns, values, None):
        rows, columns, values = map(torch.from_numpy, host_entries(on_host(state.matrix), dtype or "float32"))
    return rows, columns, values.view(kind)


def ids_of(matrix: MatrixRef, like: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and columns in the caller's order, from the grouped edges if they tell those."""
    if (edges := matrix.stored.grouped()) and edges.memory.device == like.device and (ids := edges.ids()):
        return (ids[1], ids[0]) if matrix.is_transposed else ids
    return entries_of(matrix.state, like, None)[:2]


def row_lengths(state: MatrixState, like: Tensor) -> Tensor:
    lengths = like.new_empty(state.matrix.shape[0], dtype=torch.int64)
    is_filled = _fill(state, None, None, None, None, lengths)
    return lengths if is_filled else torch.from_numpy(on_host(state.matrix).row_lengths())
