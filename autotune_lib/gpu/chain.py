"""A sequence of launches as a CUDA graph that is built node by node. Use it with the context current.

Stream capture is avoided, because it would fail any other thread that synchronises the device meanwhile.
"""

import ctypes
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.context import at_end_of
from autotune_lib.gpu.driver import checked

_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # a CUgraphEdgeData, whose first port and type are programmatic
_libcuda = cache(partial(ctypes.CDLL, "libcuda.so.1"))  # cuda.bindings would take longer than the driver itself


class _KernelParameters(ctypes.Structure):
    """The driver's CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("arguments", ctypes.c_void_p),
        ("unused", ctypes.c_void_p * 3),
    )


def _call(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        checked((driver.CUresult(status),))


class Chain:
    def __init__(self, calls: Sequence[tuple[Any, Sequence[Any]]]) -> None:
        """Each call is a pair: a launch function from `gpu.launcher`, and its arguments after the stream."""
        self._calls, graph = calls, checked(driver.cuGraphCreate(0))  # the launches hold the memory that they use
        try:
            self._add_nodes(ctypes.c_void_p(int(graph)))
            self._executable = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        at_end_of(self, driver.cuGraphExecDestroy, self._executable)

    def _add_nodes(self, graph: ctypes.c_void_p) -> None:
        libcuda, last, one, none = _libcuda(), None, ctypes.c_size_t(1), ctypes.c_size_t(0)
        parameters: dict[Any, Any] = {}
        for launch, operands in self._calls:
            function, geometry, pointers = launch.described(*operands)
            if launch not in parameters:
                sizes = geometry.grid, geometry.block, geometry.shared_bytes
                parameters[launch] = ctypes.byref(
                    _KernelParameters(int(function.handle), *sizes, ctypes.addressof(pointers))
                )
            node, after = ctypes.byref(ctypes.c_void_p()), None if function.overlaps else last
            _call(libcuda.cuGraphAddKernelNode_v2, node, graph, after, one if after else none, parameters[launch])
            if last and function.overlaps:
                _call(libcuda.cuGraphAddDependencies_v2, graph, last, node, _PROGRAMMATIC_EDGE, one)
            last = node

    def replay(self, stream: int) -> None:
        checked(driver.cuGraphLaunch(self._executable, stream))
