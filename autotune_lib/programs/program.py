"""A program: launches over named operands and buffers. A kernel, a composite and a vendor's routine are each one."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.gpu.aligned import in_one_block
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Function, Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.specs.steps import Unit

Launch = Callable[..., None]  # takes a stream, and then the operands
Call = tuple[Launch, Sequence[Any]]  # a launch, and what it takes after the stream
Argument = str | np.generic | Array  # the name of a slot or a buffer, a number, or an array in long-lived memory


class KernelNode(NamedTuple):
    unit: Unit
    function: Function
    geometry: Geometry
    arguments: Sequence[Argument]
    is_shipped: bool = False


class RoutineNode(NamedTuple):
    """A call of the vendor's library, or of a function in C. `prepare` makes its launch for one workspace."""

    prepare: Callable[[], Launch]
    arguments: Sequence[Argument]


class ConstantCopy(NamedTuple):
    """Copies its one argument to a variable in the constant memory of the kernels that have this source."""

    source: str
    variable: str
    size_bytes: int
    arguments: Sequence[Argument]


Node = KernelNode | RoutineNode | ConstantCopy


def check_fits(device: Device, geometry: Geometry) -> None:
    if not geometry.fits(device.gpu):
        raise Unsuitable(f"the GPU cannot launch {geometry}")


def allow_shared(device: Device, function: Function, geometry: Geometry) -> None:
    if geometry.shared_bytes:
        with device.current():
            device.allow_shared(function, geometry.shared_bytes)


@dataclass(frozen=True, eq=False)
class Program:
    """Nodes that run in order on one stream. A program holds the arrays that they read, and is never changed."""

    device: Device
    slots: Mapping[str, str]  # the `struct` code of each value that a call gives, in their order
    nodes: Sequence[Node]
    buffers: Mapping[str, int] = field(default_factory=dict)  # the bytes of each. They start as zeros
    formats: Sequence[Stored] = ()
    held_bytes: int = 0  # without the CSR arrays that it shares with the matrix
    has_own_modules: bool = False  # each workspace then loads its kernels again, for global variables of its own
    # For a shipped SpMV kernel: makes a variant on the same arrays that also sums n inner products for a solver.
    with_inner_products: Callable[[int], "Program"] | None = None

    @property
    def size_bytes(self) -> int:
        """The size of the program's formats and of one workspace."""
        return self.held_bytes + sum(self.buffers.values())

    @property
    def reorder_us(self) -> float:
        """The time that reordering the rows took, or 0 if no format needed it."""
        return max((each.reorder_us for each in self.formats), default=0.0)

    def nodes_on(self, names: Mapping[str, Argument]) -> list[Node]:
        """Returns the nodes, with each slot or buffer that is a key of `names` replaced by its value."""

        def replaced(argument: Argument) -> Argument:
            return names.get(argument, argument) if isinstance(argument, str) else argument

        return [node._replace(arguments=[*map(replaced, node.arguments)]) for node in self.nodes]

    def with_workspace(self, buffers: Mapping[str, Array] | None = None) -> Launch:
        """A launch with these buffers, or new ones. Only one stream may use it at a time."""
        device, modules = self.device, {}
        needs_buffers = bool(self.buffers) and buffers is None
        with device.setup() if needs_buffers or self.has_own_modules else nullcontext():
            if needs_buffers:
                parts = in_one_block(device.zeros, (max(1, size) for size in self.buffers.values()))
                buffers = dict(zip(self.buffers, parts, strict=True))
            if self.has_own_modules:
                functions = {node.unit.source: node.function for node in self.nodes if isinstance(node, KernelNode)}
                modules = {source: device.load_apart(function) for source, function in functions.items()}
            launches = [self._launch(node, modules) for node in (self.nodes_on(buffers) if buffers else self.nodes)]
        is_alone = len(launches) == 1 and (isinstance(self.nodes[0], KernelNode) or not buffers)
        launch = launches[0] if is_alone else _in_turn(launches)
        vars(launch)["memory"] = self, buffers, modules
        return launch

    def _launch(self, node: Node, modules: Mapping[str, Any]) -> Launch:
        device, arguments = self.device, node.arguments
        if isinstance(node, RoutineNode):
            return self._on_slots(node.prepare(), arguments)
        if isinstance(node, ConstantCopy):
            target = modules[node.source].address(node.variable)
            return self._on_slots(partial(_copy, device, target, node.size_bytes), arguments)
        function = modules[node.unit.source].function(node.unit.kernel) if modules else node.function
        allow_shared(device, function, node.geometry)
        first = next((place for place, each in enumerate(arguments) if isinstance(each, str)), len(arguments))
        codes = "".join(self.slots[each] if isinstance(each, str) else code_of(each) for each in arguments[first:])
        return self._on_slots(launcher(device, function, node.geometry, arguments[:first], codes), arguments[first:])

    def _on_slots(self, launch: Launch, arguments: Sequence[Argument]) -> Launch:
        """Turns a launch that takes these arguments into one that takes the program's slots."""
        slots, places, constants = list(self.slots), list[int](), list[Any]()
        for each in arguments:
            places.append(slots.index(each) if isinstance(each, str) else len(slots) + len(constants))
            if not isinstance(each, str):
                constants.append(each.item() if isinstance(each, np.generic) else self.device.address(each))
        if not constants and places == list(range(len(slots))):
            return launch
        return lambda stream, *operands: launch(stream, *map((*operands, *constants).__getitem__, places))


def code_of(constant: np.generic | Array) -> str:
    """Returns the constant's `struct` code. An integer fills 8 bytes, so it suits a parameter of any width."""
    kind = constant.dtype.kind if isinstance(constant, np.generic) else "u"
    return constant.dtype.char if kind == "f" else "q" if kind == "i" else "Q"


def _copy(device: Device, target: int, size_bytes: int, stream: int, source: int) -> None:
    with device.current():
        device.copy(target, source, size_bytes, stream)


def _in_turn(launches: Sequence[Launch]) -> Launch:
    lock = threading.Lock()  # or two threads could mix their launches in one stream, or on the host

    def launch(stream: int, *operands: Any) -> None:
        with lock:
            for each in launches:
                each(stream, *operands)

    return launch


def replayable(device: Device, calls: Sequence[Call]) -> Callable[[int], None]:
    """Returns a function that enqueues `calls` on a stream: as one CUDA graph if each is one kernel, else in a loop.

    No other thread may use their launches meanwhile.
    """
    if all(hasattr(launch, "described") for launch, _ in calls):
        return device.chain(calls).replay

    def one_by_one(stream: int) -> None:
        for launch, operands in calls:
            launch(stream, *operands)

    return one_by_one
