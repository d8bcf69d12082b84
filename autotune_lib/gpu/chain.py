"""A sequence of launches as a CUDA graph that is built node by node. Use it with the context current.

Stream capture is avoided, because it would fail any other thread that synchronises the device meanwhile.
Instantiating a graph is slow, so a dropped chain leaves its own to the next chain of the same kernels, which only sets
the arguments that differ.
"""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from cuda.bindings import driver

from autotune_lib.gpu.context import at_end_of
from autotune_lib.gpu.driver import GpuError, checked

_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # a CUgraphEdgeData, whose first port and type are programmatic
_libcuda = cache(partial(ctypes.CDLL, "libcuda.so.1"))  # cuda.bindings would take longer than the driver itself
_MOST_IDLE, _MOST_IDLE_NODES = 16, 512

Calls = Sequence[tuple[Any, Sequence[Any]]]
Kernels = tuple[tuple[int, bool], ...]  # each node's function, and whether it overlaps the one before it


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


def _parameters(launch: Any, operands: Sequence[Any], known: dict[Any, Any]) -> Any:
    """Returns a node's parameters, which are valid until the launch's next use. `known` has those of each launch."""
    function, geometry, pointers = launch.described(*operands)
    if launch not in known:
        sizes = geometry.grid, geometry.block, geometry.shared_bytes
        known[launch] = ctypes.byref(_KernelParameters(int(function.handle), *sizes, ctypes.addressof(pointers)))
    return known[launch]


class _Instance:
    """An instantiated graph. `settings` are each node's geometry and packed arguments."""

    def __init__(self, calls: Calls, kernels: Kernels, settings: list[Any]) -> None:
        graph = checked(driver.cuGraphCreate(0))
        at_end_of(self, driver.cuGraphDestroy, graph)  # its nodes name those of the executable
        self._nodes, self._settings = list[ctypes.c_void_p](), settings
        self._add_nodes(ctypes.c_void_p(int(graph)), calls, kernels)
        self.executable = checked(driver.cuGraphInstantiate(graph, 0))
        at_end_of(self, driver.cuGraphExecDestroy, self.executable)

    def _add_nodes(self, graph: ctypes.c_void_p, calls: Calls, kernels: Kernels) -> None:
        libcuda, last, one, none = _libcuda(), None, ctypes.c_size_t(1), ctypes.c_size_t(0)
        known: dict[Any, Any] = {}
        for call, (_, overlaps) in zip(calls, kernels, strict=True):
            self._nodes.append(ctypes.c_void_p())
            node, after = ctypes.byref(self._nodes[-1]), None if overlaps else last
            _call(
                libcuda.cuGraphAddKernelNode_v2, node, graph, after, one if after else none, _parameters(*call, known)
            )
            if last and overlaps:
                _call(libcuda.cuGraphAddDependencies_v2, graph, last, node, _PROGRAMMATIC_EDGE, one)
            last = node

    def update(self, calls: Calls, settings: list[Any]) -> None:
        """Sets the nodes that differ. Replays that are already queued stay as they were."""
        executable, known = ctypes.c_void_p(int(self.executable)), dict[Any, Any]()
        for call, node, old, new in zip(calls, self._nodes, self._settings, settings, strict=True):
            if old != new:
                _call(_libcuda().cuGraphExecKernelNodeSetParams_v2, executable, node, _parameters(*call, known))
        self._settings = settings


_idle: dict[Kernels, _Instance] = {}


def _instance(calls: Calls, kernels: Kernels, settings: list[Any]) -> _Instance:
    if idle := _idle.pop(kernels, None):
        with suppress(GpuError):  # the driver may refuse a change
            idle.update(calls, settings)
            return idle
    return _Instance(calls, kernels, settings)


def _leave(kernels: Kernels, instance: _Instance) -> None:
    _idle[kernels] = instance
    for oldest in list(_idle)[:-_MOST_IDLE]:
        _idle.pop(oldest, None)


class Chain:
    def __init__(self, calls: Calls) -> None:
        """Each call is a pair: a launch function from `gpu.launcher`, and its arguments after the stream."""
        self._calls, kernels, settings = calls, [], []  # the launches hold the memory that they use
        for launch, operands in calls:
            function, geometry, _ = launch.described(*operands)
            kernels.append((int(function.handle), function.overlaps))
            settings.append((geometry, launch.packed.raw))
        self._instance = _instance(calls, key := tuple(kernels), settings)
        if len(calls) <= _MOST_IDLE_NODES:
            at_end_of(self, _leave, key, self._instance)

    def replay(self, stream: int) -> None:
        checked(driver.cuGraphLaunch(self._instance.executable, stream))
