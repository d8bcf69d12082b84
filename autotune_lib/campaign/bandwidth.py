"""The memory bandwidth that a plain copy reaches: the ceiling for a kernel that streams its matrix."""

from cuda.bindings import driver

from autotune_lib.gpu.device import Device, Geometry
from autotune_lib.gpu.driver import checked
from autotune_lib.gpu.launcher import launcher
from autotune_lib.gpu.timing import CAREFUL, time_us
from autotune_lib.matrix.hashing import random_words

_BYTES = 2**29
_THREADS = 256
_COPY = """
extern "C" __global__ void copy_words(int4* to, const int4* from) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i];
}"""


def copy_bandwidth_gb_s(device: Device) -> float:
    """Bytes read plus bytes written, by the faster of the driver's copy and a copy kernel."""
    with device.setup():
        arrays = device.xp.empty(_BYTES, "uint8"), random_words(device.xp, _BYTES // 8, "copy")
        to, source = map(device.address, arrays)
        geometry = Geometry(_BYTES // 16 // _THREADS, _THREADS)
        copy = launcher(device, device.compile(_COPY, "copy_words"), geometry, device.stream, [], "QQ")

        def by_kernel(stream: int) -> None:
            copy(to, source)

        def by_driver(stream: int) -> None:
            checked(driver.cuMemcpyDtoDAsync(to, source, _BYTES, stream))

        return 2 * _BYTES / min(time_us(device, [by_kernel, by_driver], device.stream, CAREFUL)) / 1e3
