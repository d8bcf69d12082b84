"""Converts other libraries' sparse matrices and index arrays to a Csr, on the device where they already are."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, as_array, device_of, is_tensor, known_library, library_of
from autotune_lib.matrix import construct
from autotune_lib.matrix.construct import checked_shape, from_csr_arrays, from_entries, stored_values
from autotune_lib.matrix.csr import Csr, array_module, to_host
from autotune_lib.programs import coo_to_csr
from autotune_lib.programs.symmetry import is_own_transpose


def detached(operand: Any) -> Any:
    return operand.detach() if is_tensor(operand) else operand


def _finished(array: Any, waited: set[tuple[int, int]]) -> tuple[Any, int]:
    """Returns the array and its GPU or HOST. Waits for its library's current stream, unless `waited` has that."""
    if not (library := known_library(array)) or library.ambient_context:
        library = library_of(array := as_array(array), "array")
    array = array.detach().resolve_neg() if hasattr(array, "detach") else array
    index = library.view(array).device
    if index != HOST and (index, stream := library.stream(index)) not in waited:
        waited.add((index, stream))
        if (device := devices.open_device(index)).is_capturing(stream):
            raise RuntimeError("a matrix cannot be made while a CUDA graph is being captured: make it before")
        device.wait_for(stream)
    return array, index


@contextmanager
def on_device_of(*arrays: Any, index: int | None = None) -> Iterator[list[Any]]:
    """A block for array work on a GPU or the HOST, by default where the first array is. It yields the arrays there."""
    waited: set[tuple[int, int]] = set()
    found = [(None, HOST) if array is None else _finished(array, waited) for array in arrays]
    index = found[0][1] if index is None else index
    # Those from another GPU come by way of the host.
    ready = [array if place in (index, HOST) else _on_host(array, place) for array, place in found]
    if index == HOST:
        yield [None if array is None else as_array(array) for array in ready]
        return
    with (device := devices.open_device(index)).setup():
        yield [None if array is None else device.xp.asarray(as_array(array)) for array in ready]


def _on_host(array: Any, index: int) -> np.ndarray:
    with devices.open_device(index).setup():
        return to_host(as_array(array))


def kept(matrix: Csr) -> Csr:
    """Returns the matrix with all its GPU arrays in our own long-lived memory. Call it inside `on_device_of`."""
    if matrix.xp is np:
        return matrix
    device = devices.open_device(device_of(matrix.indptr))
    return matrix.mapped(lambda array: array if device.is_kept(array) else device.keep(array))


def adopted(matrix: Csr) -> Csr:
    """Like `kept`, but for arrays from anywhere, such as a pickle, and outside `on_device_of`."""
    arrays = [each for each in (matrix.indptr, matrix.indices, matrix.values, matrix.order) if each is not None]
    if matrix.xp is np or all(map(devices.open_device(device_of(matrix.indptr)).is_kept, arrays)):
        return matrix
    with on_device_of(matrix.indptr):
        return kept(matrix)


def with_values(matrix: Csr, new: Any) -> Csr:
    with on_device_of(new, index=device_of(matrix.indptr)) as (given,):
        values = stored_values(given, matrix.nnz)
        if values is not None and matrix.order is not None:
            values = values[matrix.order]
        return kept(dataclasses.replace(matrix, values=values))


def _arranged(arrays: list[Any], shape: Any) -> Csr | None:
    """Builds the Csr quickly if the indices and values have usual types and are on one GPU, or else returns None."""
    library = known_library(arrays[0])
    is_plain = all(known_library(each) is library and not getattr(each, "requires_grad", False) for each in arrays)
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
    _finished(packed[0], set())
    addresses = [library.address(each) for each in packed]
    entries = coo_to_csr.Entries(views[0].shape[0], rows, addresses[0], addresses[1])
    if values:
        entries = entries._replace(value_dtype=values[0], values=addresses[2])
    return coo_to_csr.arranged(devices.open_device(views[0].device), entries, checked_shape(shape))


def convert_entries(rows: Any, cols: Any, values: Any, shape: Any) -> Csr:
    if found := _arranged([rows, cols] if values is None else [rows, cols, values], shape):
        return found
    with on_device_of(rows, cols, values) as (rows, cols, values):
        return kept(from_entries(rows, cols, values, shape))


def transposed(matrix: Csr) -> Csr:
    if matrix.xp is not np and (found := coo_to_csr.transposed(devices.open_device(device_of(matrix.indptr)), matrix)):
        return found
    with on_device_of(index=device_of(matrix.indptr)):
        return kept(construct.transposed(matrix))


def has_same_arrays(matrix: Csr, transpose: Csr) -> bool:
    """Whether the matrix is symmetric, bit for bit, with its columns in order."""
    if matrix.shape[0] != matrix.shape[1] or not matrix.nnz:
        return False
    if matrix.xp is np:
        pairs = ((getattr(each, name) for each in (matrix, transpose)) for name in ("indptr", "indices", "values"))
        return all(a is b or np.array_equal(a.view("uint8"), b.view("uint8")) for a, b in pairs)
    with (device := devices.open_device(device_of(matrix.indptr))).setup():
        return is_own_transpose(device, matrix)


def _convert_compressed(
    indptr: Any, indices: Any, values: Any, shape: tuple[int, int], may_borrow: bool = False
) -> Csr:
    with on_device_of(indptr, indices, values) as (indptr, indices, values):
        index = device_of(indptr)
        if index != HOST and (
            found := coo_to_csr.copied(devices.open_device(index), indptr, indices, values, shape, may_borrow)
        ):
            return found
        return kept(from_csr_arrays(indptr, indices, values, shape, copy=index == HOST))


def diagonal_matrix(values: Any) -> Csr:
    with on_device_of(values) as (values,):
        places = array_module(values).arange(len(values) + 1, dtype="int32")
        return _convert_compressed(places, places[:-1], values, (len(values),) * 2)


def convert(matrix: Any, may_borrow: bool = False) -> Csr:
    """Converts a SciPy, CuPy or torch sparse matrix to a Csr.

    With `may_borrow`, the result may share a CuPy matrix's arrays, so use it only for work that ends before the public
    call returns.
    """
    layout = str(getattr(matrix, "layout", "")) if hasattr(matrix, "is_sparse") else getattr(matrix, "format", None)
    if not isinstance(layout, str) or layout == "torch.strided":
        raise TypeError(
            f"a {type(matrix).__name__} is not a SciPy, CuPy or torch sparse matrix: "
            "use at.load for a file, or SparseMatrix.from_edges for index arrays"
        )
    shape = checked_shape(tuple(matrix.shape))
    match layout:
        case "csr":
            return _convert_compressed(matrix.indptr, matrix.indices, matrix.data, shape, may_borrow)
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
