"""The memory bandwidth that a plain copy reaches: the ceiling for a kernel that streams its matrix."""

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.gpu.timing import CAREFUL, time_us
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.matrix.hashing import random_words
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.case import Case

_BYTES = 2**29
_THREADS = 256
_COPY = """
extern "C" __global__ void copy_words(int4* to, const int4* from) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i];
}"""


def copy_bandwidth_gb_s(device: Device) -> float:
    """The GB/s read plus written by the driver's copy or by a copy kernel, whichever is faster."""
    with device.setup():
        arrays = device.xp.empty(_BYTES, "uint8"), random_words(device.xp, _BYTES // 8, "copy")
        to, source = map(device.address, arrays)
        geometry = Geometry(_BYTES // 16 // _THREADS, _THREADS)
        copy = launcher(device, device.compile(_COPY, "copy_words"), geometry, [], "QQ")

        def by_kernel(stream: int) -> None:
            copy(stream, to, source)

        def by_driver(stream: int) -> None:
            device.copy(to, source, _BYTES, stream)

        return 2 * _BYTES / min(time_us(device, [by_kernel, by_driver], device.stream, CAREFUL)) / 1e3


def csr_bytes(matrix: Csr, case: Case) -> int:
    return matrix.indptr.nbytes + matrix.indices.nbytes + matrix.nnz * BYTES[case.dtype] * case.has("weighted")


def floor_us(matrix: Csr, case: Case, copy_gb_s: float) -> float:
    """The time to move the CSR arrays and each operand once."""
    return round((csr_bytes(matrix, case) + OPERATIONS[case.op].operand_bytes(matrix, case)) / copy_gb_s / 1e3, 3)
