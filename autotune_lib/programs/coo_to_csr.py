"""Builds CSR arrays in a few launches. `matrix.construct` does the same, but takes longer than a training step.

Each function returns None where it would be slow, and for bad input, which `matrix.construct` then explains.
"""

import math
from functools import partial
from typing import NamedTuple

from autotune_lib.gpu.aligned import in_one_block
from autotune_lib.gpu.arrays import name_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr
from autotune_lib.programs.setup_kernels import C_TYPES, THREADS, setup_kernel

MOST_STEPS, _MOST_ITEMS = 2**31, 2**23
_ALIGNMENT = 16
_STAGES, _FINDINGS, _BLOCKS_EACH, _COPYING_BLOCKS_EACH = 5, 4, 2, 8


class Entries(NamedTuple):
    """The addresses of packed arrays, which cuda/setup/arrange.cu describes."""

    nnz: int
    index_dtype: str
    rows: int
    cols: int
    value_dtype: str = "float32"
    values: int = 0
    order: int = 0


def declarations(index_dtype: str, value_dtype: str, transposing: bool) -> str:
    types = f"using index_t = {C_TYPES[index_dtype]};\nusing value_t = {C_TYPES[value_dtype]};"
    return f"{types}\nconstexpr bool transposing = {int(transposing)};"


def arranged(device: Device, entries: Entries, shape: tuple[int, int], transposing: bool = False) -> Csr | None:
    (rows, cols), nnz, xp = shape, entries.nnz, device.xp
    if not (0 < nnz <= _MOST_ITEMS and rows <= _MOST_ITEMS and nnz**2 <= MOST_STEPS * rows):
        return None
    blocks = _BLOCKS_EACH * device.gpu.multiprocessors
    with device.setup():
        types = declarations(entries.index_dtype, entries.value_dtype, transposing)
        launch = setup_kernel(device, "arrange", blocks, 5, 11, types)
        work = xp.zeros(_FINDINGS + (blocks * THREADS // 32 + rows) // 2 + 1, "uint64")
        indptr, indices, order = (device.empty(count, "int32") for count in (rows + 1, nnz, nnz))
        values = device.empty(nnz if entries.values else 0, entries.value_dtype)
        arrays = (work, xp.empty(nnz, "int32"), xp.empty(nnz, "uint64"), indptr, indices, order, values)
        addresses = [entries.rows, entries.cols, entries.values, entries.order, *map(device.address, arrays)]
        for stage in range(_STAGES):
            launch(stage, nnz, rows, cols, MOST_STEPS, *addresses)
        is_outside, is_unsorted, is_weighted, steps = work[:_FINDINGS].tolist()
    if is_outside or steps > MOST_STEPS:
        return None
    return Csr(indptr, indices, values if is_weighted else None, shape, order if is_unsorted or transposing else None)


def copied(
    device: Device, indptr: Array, indices: Array, values: Array, shape: tuple[int, int], may_borrow: bool = False
) -> Csr | None:
    """Checks and copies CSR arrays that are on the device. Call it inside `device.setup`.

    With `may_borrow`, aligned arrays with 32-bit indices are checked and used without a copy.
    """
    (rows, cols), nnz, given = shape, indices.size, (indptr, indices, values)
    has_shapes = [each.shape for each in given] == [(rows + 1,), (nnz,), (nnz,)]
    is_packed = has_shapes and all(each.flags.c_contiguous for each in given)
    start_dtype, index_dtype, value_dtype = (name_of(each.dtype) for each in given)
    is_usual = (
        start_dtype == index_dtype and index_dtype in ("int32", "int64") and value_dtype in ("float32", "float64")
    )
    if not (is_packed and is_usual and all(each.dtype.isnative for each in given) and nnz <= MAX_SIZE):
        return None
    types = declarations(index_dtype, value_dtype, transposing=False)
    launch = setup_kernel(device, "copy_csr", _COPYING_BLOCKS_EACH * device.gpu.multiprocessors, 3, 6, types)
    addresses = list(map(device.address, given))
    borrows = may_borrow and index_dtype == "int32" and not math.gcd(*addresses) % _ALIGNMENT
    if not borrows:
        indptr, indices = in_one_block(partial(device.empty, dtype="int32"), (rows + 1, nnz))
    targets = (0, 0) if borrows else (device.address(indptr), device.address(indices))
    is_wrong, is_weighted = device.counted(partial(launch, nnz, rows, cols, *addresses, *targets), 2)
    if is_wrong:
        return None
    if is_weighted and not borrows:
        values = device.empty(nnz, value_dtype)
        device.copy(device.address(values), addresses[2], values.nbytes, device.stream)
    return Csr(indptr, indices, values if is_weighted else None, shape)


def transposed(device: Device, matrix: Csr) -> Csr | None:
    arrays = (matrix.indices, matrix.indptr, matrix.values, matrix.order)
    columns, starts, values, order = (0 if array is None else device.address(array) for array in arrays)
    value_dtype = "float32" if matrix.values is None or matrix.values.itemsize == 4 else "float64"
    entries = Entries(matrix.nnz, "int32", columns, starts, value_dtype, values, order)
    return arranged(device, entries, (matrix.shape[1], matrix.shape[0]), transposing=True)
