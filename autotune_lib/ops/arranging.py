"""Sorts entries into CSR on a device. It gives what `matrix.construct` does, in a few launches and less memory.

Call these inside `device.setup`, with at least one entry. The results are in long-lived memory.
"""

from collections.abc import Sequence

from autotune_lib.gpu.device import Device
from autotune_lib.matrix import construct
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.ops.setup_kernels import kept_integers, run_setup


def from_entries(device: Device, rows: Array, cols: Array, values: Array | None, shape: Sequence[int] | None) -> Csr:
    xp, shape = device.xp, construct.shape_of_entries(rows, cols, shape)
    nnz = len(rows)
    keys, findings = xp.empty(nnz, "uint64"), xp.zeros(2, "int32")
    ids = [xp.ascontiguousarray(each, "int64") for each in (rows, cols)]
    run_setup(device, "entry_keys", nnz, [nnz, *shape], [*ids, keys, findings])
    is_outside, is_unsorted = findings.tolist()
    if is_outside:
        construct.check_inside(rows, cols, shape)
    values = construct.stored_values(values, nnz)

    rising, order = (xp.argsort(keys, kind="stable"), kept_integers(device, nnz)) if is_unsorted else (None, None)
    indptr, indices = kept_integers(device, shape[0] + 1), kept_integers(device, nnz)
    run_setup(device, "csr_of_keys", max(nnz, shape[0]), [nnz, shape[0]], [keys, rising, indptr, indices, order])
    return Csr(indptr, indices, _kept_values(device, values, rising), shape, order)


def transposed(device: Device, matrix: Csr) -> Csr:
    (cols, rows), nnz = matrix.shape, matrix.nnz
    rising = device.xp.argsort(matrix.indices, kind="stable")
    indptr, indices, order = (kept_integers(device, count) for count in (rows + 1, nnz, nnz))
    arrays = [matrix.indptr, matrix.indices, matrix.order, rising, indptr, indices, order]
    run_setup(device, "transposed_csr", max(nnz, rows), [nnz, cols, rows], arrays)
    return Csr(indptr, indices, _kept_values(device, matrix.values, rising), (rows, cols), order)


def _kept_values(device: Device, values: Array | None, rising: Array | None) -> Array | None:
    return None if values is None else device.keep(values if rising is None else values.take(rising))
