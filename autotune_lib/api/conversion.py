"""Other libraries' sparse matrices and index arrays, as a Csr where they already live."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import HOST, as_array, device_of
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix import construct
from autotune_lib.matrix.construct import checked_shape, from_csr_arrays, from_entries
from autotune_lib.matrix.csr import Array, Csr, to_host
from autotune_lib.ops import arranging


@contextmanager
def beside(anchor: Array) -> Iterator[Callable[[Array], Array]]:
    """A block for array work where `anchor` lives. It yields the function that brings other arrays there."""
    if device_of(anchor) == HOST:
        yield to_host
        return
    device = open_device(device_of(anchor))
    with device.setup():
        yield device.xp.asarray


def kept(matrix: Csr) -> Csr:
    """Moves a GPU result out of scratch memory. Call it inside `beside`."""
    return matrix if matrix.xp is np else matrix.mapped(open_device(device_of(matrix.indptr)).keep)


def convert_entries(rows: Any, cols: Any, values: Any, shape: Any) -> Csr:
    rows, cols, values = as_array(rows), as_array(cols), None if values is None else as_array(values)
    with beside(rows) as move:
        entries = rows, move(cols), None if values is None else move(values), shape
        if device_of(rows) == HOST or not rows.size:
            return kept(from_entries(*entries))
        return arranging.from_entries(open_device(device_of(rows)), *entries)


def transposed(matrix: Csr) -> Csr:
    with beside(matrix.indptr):
        if matrix.xp is np or not matrix.nnz:
            return kept(construct.transposed(matrix))
        return arranging.transposed(open_device(device_of(matrix.indptr)), matrix)


def _convert_compressed(indptr: Any, indices: Any, values: Any, shape: tuple[int, int]) -> Csr:
    indptr, indices, values = map(as_array, (indptr, indices, values))
    with beside(indptr):
        return kept(from_csr_arrays(indptr, indices, values, shape))


def convert(matrix: Any) -> Csr:
    layout = str(getattr(matrix, "layout", "")) if hasattr(matrix, "is_sparse") else getattr(matrix, "format", None)
    if not isinstance(layout, str) or layout == "torch.strided":
        raise TypeError(
            f"a {type(matrix).__name__} is not a SciPy, CuPy or torch sparse matrix: "
            "use at.load for a file, or SparseMatrix.from_edges for index arrays"
        )
    shape = checked_shape(tuple(matrix.shape))
    match layout:
        case "csr":
            return _convert_compressed(matrix.indptr, matrix.indices, matrix.data, shape)
        case "csc":
            return transposed(_convert_compressed(matrix.indptr, matrix.indices, matrix.data, shape[::-1]))
        case "torch.sparse_csr":
            return _convert_compressed(matrix.crow_indices(), matrix.col_indices(), matrix.values(), shape)
        case "torch.sparse_csc":
            return transposed(convert(matrix.t()))
        case "torch.sparse_coo" if matrix.sparse_dim() == 2:
            return convert_entries(matrix._indices()[0], matrix._indices()[1], matrix._values(), shape)
    if layout.startswith("torch"):
        raise TypeError(f"a {layout} tensor with dense parts is not supported: convert it with .to_sparse_csr()")
    entries = matrix.tocoo()
    return convert_entries(entries.row, entries.col, entries.data, shape)
