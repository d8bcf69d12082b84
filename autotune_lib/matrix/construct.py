"""Checks users' arrays and copies them into a Csr."""

import dataclasses
import operator
from collections.abc import Sequence

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, array_module, count_each, starts_of


def checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    try:
        rows, cols = map(operator.index, shape)
    except (TypeError, ValueError):
        raise ValueError(f"shape is {shape!r}: it must be two whole numbers, (rows, columns)") from None
    if not (0 <= rows <= MAX_SIZE and 0 <= cols <= MAX_SIZE):
        raise ValueError(f"shape is {(rows, cols)}: each side must be from 0 to {MAX_SIZE:,}")
    return rows, cols


def check_index_array(name: str, array: Array) -> None:
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}: it must have one dimension")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}: it must hold integers")
    if array.size > MAX_SIZE + 1:
        raise ValueError(f"{name} has {array.size:,} elements: the limit is {MAX_SIZE:,}")


def _check_range(name: str, array: Array, limit: int, unit: str) -> None:
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not 0 <= extreme < limit:
            raise ValueError(f"{name} holds {extreme}, outside a matrix of {limit} {unit} numbered from 0")


def stored_values(values: Array | None, nnz: int, copy: bool = True) -> Array | None:
    """`values` as floats, or None if they are all 1."""
    if values is None:
        return None
    if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
        raise TypeError(f"values has dtype {values.dtype}: only real numbers are supported")
    if values.shape != (nnz,):
        raise ValueError(f"values has shape {values.shape}: the matrix has {nnz} entries, so it must be ({nnz},)")
    if bool((values == 1).all()):
        return None
    return values.astype("float32" if values.dtype.name in ("bfloat16", "float16", "float32") else "float64", copy=copy)


def from_csr_arrays(
    indptr: Array, indices: Array, values: Array | None, shape: Sequence[int], copy: bool = True
) -> Csr:
    rows, cols = checked_shape(shape)
    check_index_array("indptr", indptr)
    check_index_array("indices", indices)
    if len(indptr) != rows + 1:
        raise ValueError(f"indptr has {len(indptr)} elements: a matrix of {rows} rows needs {rows + 1}")
    if int(indptr[0]) != 0:
        raise ValueError(f"indptr starts at {int(indptr[0])}: it must start at 0")
    falls = indptr[1:] < indptr[:-1]
    if bool(falls.any()):
        raise ValueError(f"indptr decreases at row {int(falls.argmax())}: it must never decrease")
    if int(indptr[-1]) != len(indices):
        raise ValueError(f"indptr ends at {int(indptr[-1])}: it must end at the length of indices, {len(indices)}")
    _check_range("indices", indices, cols, "columns")
    indptr, indices = (array.astype("int32", copy=copy) for array in (indptr, indices))
    return Csr(indptr, indices, stored_values(values, len(indices), copy), (rows, cols))


def from_entries(rows: Array, cols: Array, values: Array | None, shape: Sequence[int] | None) -> Csr:
    xp = array_module(rows)
    check_index_array("rows", rows)
    check_index_array("cols", cols)
    if len(rows) != len(cols):
        raise ValueError(f"rows has {len(rows)} elements and cols has {len(cols)}: they must be equally long")
    if shape is None:
        shape = [max(0, int(ids.max()) + 1) if len(ids) else 0 for ids in (rows, cols)]
    shape = checked_shape(shape)
    _check_range("rows", rows, shape[0], "rows")
    _check_range("cols", cols, shape[1], "columns")
    values = stored_values(values, len(rows))
    rows, cols = rows.astype("int64"), cols.astype("int64")
    order = xp.argsort(rows * shape[1] + cols, kind="stable")
    indptr = starts_of(count_each(rows, shape[0])).astype("int32")
    moved = order.astype("int32") if bool((order[1:] < order[:-1]).any()) else None
    return Csr(indptr, cols[order].astype("int32"), None if values is None else values[order], shape, moved)


def transposed(matrix: Csr) -> Csr:
    """The transpose. Its `order` is set so that it takes a caller's per-entry arrays in the same order as `matrix`."""
    result = from_entries(matrix.indices, matrix.entry_rows(), matrix.values, matrix.shape[::-1])
    if matrix.order is None:
        return result
    return dataclasses.replace(
        result, order=matrix.order.copy() if result.order is None else matrix.order[result.order]
    )
