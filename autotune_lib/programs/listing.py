"""Copies a matrix's entries into the caller's own arrays, so that no other library ever reads our memory."""

import numpy as np

from autotune_lib.gpu.device import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Csr, inverse_of
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.programs.bound import Launch
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.setup_kernels import THREADS, setup_source

_BLOCKS_EACH = 8
_WORDS = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


def declarations(dtype: str) -> str:
    return f"using value_t = {_WORDS[BYTES[dtype]]};"


class Listing:
    """Takes the addresses of rows, columns, values and row lengths, as cuda/setup/list_entries.cu describes."""

    size_bytes, reorder_us = 0, 0.0

    def __init__(self, device_matrix: DeviceMatrix, dtype: str | None) -> None:
        """Without a `dtype` it lists no values. Call it inside `device.setup`."""
        device, matrix = device_matrix.device, device_matrix.matrix
        wanted = {"row_starts": True, "columns": True, "values": dtype, "order": matrix.order is not None}
        arrays = [
            device_matrix.array(name, dtype or "") if is_there else np.uint64(0) for name, is_there in wanted.items()
        ]
        function = device.compile(setup_source("list_entries", declarations(dtype or "float32")), "list_entries")
        geometry = Geometry(_BLOCKS_EACH * device.gpu.multiprocessors, THREADS)
        self._launch = launcher(device, function, geometry, [*arrays, np.int32(matrix.shape[0])], "QQQQ")

    def with_workspace(self) -> Launch:
        return self._launch


def host_entries(matrix: Csr, dtype: str) -> list[np.ndarray]:
    """The same for a matrix on the host: new arrays of rows, columns and values."""
    order = np.arange(matrix.nnz) if matrix.order is None else inverse_of(matrix.order)
    arrays = (matrix.entry_rows().astype("int64"), matrix.indices.astype("int64"), matrix.values_as(dtype))
    return [array[order] for array in arrays]
