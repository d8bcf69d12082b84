"""Jacobi's preconditioner."""

import numpy as np

from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.dtypes import converted
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.setup_kernels import C_TYPES, setup_kernel

_BLOCKS_EACH = 8


class ZeroOnDiagonal(ValueError):
    pass


def declarations(dtype: str) -> str:
    return f"using value_t = {C_TYPES[dtype]};"


def inverted(diagonal: Array, dtype: str, shift: float | None) -> Array:
    """Inverts the diagonal. With a `shift` it inverts |diagonal - shift|, as MINRES needs a positive preconditioner."""
    pivots = diagonal if shift is None else abs(diagonal - shift)
    if not pivots.all():
        row, less = int((pivots == 0).argmax()), " less the shift" * bool(shift)
        raise ZeroOnDiagonal(f'M="jacobi" divides by the diagonal{less}, which is zero in row {row}: pass another M')
    with np.errstate(over="ignore"):
        return converted(1 / pivots, dtype)


def inverse_diagonal(device_matrix: DeviceMatrix, dtype: str, shift: float | None) -> Array:
    """Applies `inverted` to a square matrix's diagonal. The result is long-lived. Call it inside `device.setup`."""
    device, matrix = device_matrix.device, device_matrix.matrix
    arrays = [device_matrix.array(name, dtype) for name in ("row_starts", "columns")]
    values = None if matrix.values is None else device_matrix.array("values", dtype)
    launch = setup_kernel(device, "add_diagonal", _BLOCKS_EACH * device.gpu.multiprocessors, 1, 4, declarations(dtype))
    diagonal = device.xp.empty(matrix.shape[0], "float64")
    launch(
        matrix.shape[0],
        *map(device.address, arrays),
        0 if values is None else device.address(values),
        device.address(diagonal),
    )
    return device.keep(inverted(diagonal, dtype, shift))


def as_diagonal(device_matrix: DeviceMatrix, dtype: str) -> Array | None:
    """The long-lived values of a matrix whose entries are just its diagonal, or else None."""
    matrix, device = device_matrix.matrix, device_matrix.device
    if matrix.nnz != matrix.shape[0]:
        return None
    with device.setup():
        places = matrix.xp.arange(matrix.nnz, dtype="int32")
        is_diagonal = ((matrix.indices == places) & (matrix.indptr[:-1] == places)).all()
        return device_matrix.array("values", dtype) if is_diagonal else None
