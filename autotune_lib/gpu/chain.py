"""Launches in a row as a CUDA graph that is built node by node.

Capturing them would fail any other thread that waits for the device meanwhile. Use it with the context current.
"""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.context import at_end_of
from autotune_lib.gpu.driver import checked

Call = tuple[Any, Sequence[Any]]  # a launch, and what it takes after the stream


def can_chain(launch: Any) -> bool:
    """Whether it is one kernel from `gpu.launcher`."""
    return hasattr(launch, "described")


class Chain:
    def __init__(self, calls: Iterable[Call], stream: int) -> None:
        """No other thread may use these launches meanwhile."""
        graph, last, self._stream = checked(driver.cuGraphCreate(0)), list[Any](), stream
        try:
            for launch, operands in calls:
                node = node_of(*launch.described(*operands))
                last = [checked(driver.cuGraphAddKernelNode(graph, last, len(last), node))]
            self._executable = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        at_end_of(self, driver.cuGraphExecDestroy, self._executable)

    def replay(self) -> None:
        checked(driver.cuGraphLaunch(self._executable, self._stream))


def node_of(function: Any, geometry: Any, pointers: Any) -> Any:
    node = driver.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.sharedMemBytes, node.kernelParams = (
        function.handle,
        geometry.shared_bytes,
        ctypes.addressof(pointers),
    )
    node.gridDimX, node.gridDimY, node.gridDimZ = geometry.grid
    node.blockDimX, node.blockDimY, node.blockDimZ = geometry.block
    return node
