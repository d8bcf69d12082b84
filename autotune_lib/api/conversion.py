"""Other libraries' sparse matrices and index arrays, as a Csr where they already live."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, as_array, device_of, known_library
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
    device = devices.open_device(device_of(anchor))
    with device.setup():
        yield device.xp.asarray


def kept(matrix: Csr) -> Csr:
    """Moves a GPU result out of scratch memory. Call it inside `beside`."""
    return matrix if matrix.xp is np else matrix.mapped(devices.open_device(device_of(matrix.indptr)).keep)


def _arranged(arrays: list[Any], shape: Any) -> Csr | None:
    """The quick way, for ids and values of the usual types that are all on one GPU."""
    library = known_library(arrays[0])
    is_plain = all(type(each) is type(arrays[0]) and not getattr(each, "requires_grad", False) for each in arrays)
    if not (library and is_plain) or library.ambient_context or shape is None:
        return None
    views = [library.view(each) for each in arrays]
    rows, cols, *values = (library.dtype_name(view.dtype) for view in views)
    is_alike = len({(view.device, view.shape) for view in views}) == 1 and len(views[0].shape) == 1
    is_usual = rows == cols and rows in ("int32", "int64") and values in ([], ["float32"], ["float64"])
    if views[0].device == HOST or not (is_alike and is_usual):
        return None
    sizes = (np.dtype(name).itemsize for name in (rows, cols, *values))
    packed = [a if v.strides == (n,) else library.contiguous(a) for a, v, n in zip(arrays, views, sizes, strict=True)]
    addresses = [library.probe(each)[0] for each in packed]
    entries = arranging.Entries(views[0].shape[0], rows, addresses[0], addresses[1])
    if values:
        entries = entries._replace(value_dtype=values[0], values=addresses[2])
    return arranging.arranged(devices.open_device(views[0].device), entries, checked_shape(shape))


def convert_entries(rows: Any, cols: Any, values: Any, shape: Any) -> Csr:
    if found := _arranged([rows, cols] if values is None else [rows, cols, values], shape):
        return found
    rows, cols, values = as_array(rows), as_array(cols), None if values is None else as_array(values)
    with beside(rows) as move:
        return kept(from_entries(rows, move(cols), None if values is None else move(values), shape))


def transposed(matrix: Csr) -> Csr:
    if matrix.xp is not np and (found := arranging.transposed(devices.open_device(device_of(matrix.indptr)), matrix)):
        return found
    with beside(matrix.indptr):
        return kept(construct.transposed(matrix))


def _convert_compressed(indptr: Any, indices: Any, values: Any, shape: tuple[int, int]) -> Csr:
    indptr, indices, values = map(as_array, (indptr, indices, values))
    with beside(indptr):
        return kept(from_csr_arrays(indptr, indices, values, shape, copy=device_of(indptr) == HOST))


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
