"""Operands from a CUDA context other than the primary one, such as `pycuda.autoinit` makes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cuda.bindings import driver

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import checked


@contextmanager
def borrowed(device: Device, *buffers: tuple[int, int], written: Sequence[int]) -> Iterator[list[int]]:
    """Copies (address, bytes) buffers into our context, yields the copies' addresses, and copies the `written` back.

    Kernels may not touch another context's memory, and the two contexts share no stream, so this blocks.
    """
    checked(driver.cuStreamSynchronize(0))
    with device.setup():
        copies = [device.xp.empty(size, "uint8") for _, size in buffers]
        addresses = [device.address(copy) for copy in copies]
        for copy, (original, size) in zip(addresses, buffers, strict=True):
            checked(driver.cuMemcpyAsync(copy, original, size, device.stream))
        yield addresses
        for index in written:
            checked(driver.cuMemcpyAsync(buffers[index][0], addresses[index], buffers[index][1], device.stream))
