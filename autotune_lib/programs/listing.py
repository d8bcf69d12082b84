"""Copies a matrix's entries into the caller's own arrays, so that no other library ever reads our memory."""

import numpy as np

from autotune_lib.gpu.kernel import Geometry
from autotune_lib.matrix.csr import Csr, inverse_of
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.program import KernelNode, Program
from autotune_lib.programs.setup_kernels import THREADS, setup_unit

_BLOCKS_EACH, _SLOTS = 8, dict.fromkeys(("rows", "columns", "values", "row_lengths"), "Q")
_WORDS = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


def declarations(dtype: str) -> str:
    return f"using value_t = {_WORDS[BYTES[dtype]]};"


def listing_program(device_matrix: DeviceMatrix, dtype: str | None) -> Program:
    """Returns a program that writes the arrays described in cuda/setup/list_entries.cu. Values need a `dtype`.

    Call it inside `device.setup`.
    """
    device, matrix = device_matrix.device, device_matrix.matrix
    wanted = {"row_starts": True, "columns": True, "values": dtype, "order": matrix.order is not None}
    arrays = [device_matrix.array(name, dtype or "") if is_there else np.uint64(0) for name, is_there in wanted.items()]
    unit = setup_unit("list_entries", declarations(dtype or "float32"))
    geometry = Geometry(_BLOCKS_EACH * device.gpu.multiprocessors, THREADS)
    arguments = [*arrays, np.int32(matrix.shape[0]), *_SLOTS]
    return Program(device, _SLOTS, [KernelNode(unit, device.compile(*unit), geometry, arguments)])


def host_entries(matrix: Csr, dtype: str) -> list[np.ndarray]:
    """Lists the entries of a matrix on the host, as new arrays of rows, columns and values."""
    order = np.arange(matrix.nnz) if matrix.order is None else inverse_of(matrix.order)
    arrays = (matrix.entry_rows().astype("int64"), matrix.indices.astype("int64"), matrix.values_as(dtype))
    return [array[order] for array in arrays]
