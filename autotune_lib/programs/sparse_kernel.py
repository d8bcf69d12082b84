"""A sparse kernel, or a composite's steps, with all that their launches need but the call's operands."""

import dataclasses
import math
import threading
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.dtypes import item_bytes, packed_stride
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Stored, Unsuitable
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.operation import Composite, Operation, Step
from autotune_lib.programs.bound import Launch, Program
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.steps import units_of


class KernelProgram:
    """Holds the arrays that its kernel takes, and nothing else of the matrix."""

    def __init__(
        self,
        device: Device,
        space: Space,
        configuration: Configuration,
        stored: Stored,
        arguments: Mapping[str, Any],
        slots: Mapping[str, str],
        stand_ins: Mapping[str, Array],
    ) -> None:
        """`slots` has the `struct` code of each value that a call gives. `stand_ins` take the place of some."""
        spec, self._device, self._format, self._arguments = space.spec, device, stored, arguments
        self._geometry, self.reorder_us = space.geometry(configuration, stored.sizes), stored.reorder_us
        if not self._geometry.fits(device.gpu):
            raise Unsuitable(f"the GPU cannot launch {self._geometry}")
        self._function = device.compile(*units_of(space, configuration)[0])
        if self._geometry.shared_bytes:
            device.allow_shared(self._function, self._geometry.shared_bytes)
        self._workspace_bytes = stored.workspace_bytes | space.workspace_bytes(configuration, stored.sizes)
        is_whole = FORMATS[spec.file.format.name].values_in
        own = [array for name, array in arguments.items() if is_whole or name in (*stored.arrays, "entry_rows")]
        self.size_bytes = sum(array.nbytes for array in own if array.ndim) + sum(self._workspace_bytes.values())
        self._codes, names = "".join(slots.values()), list(slots)
        self._stand_ins = {names.index(name): array for name, array in stand_ins.items()}
        self._space, self._configuration, self._fused = space, configuration, dict[int, Program]()

    def with_inner_products(self, count: int) -> Program | None:
        """Our SpMV kernel on the same arrays, as spmv_output.cuh has it for a solver. None for any other."""
        space = self._space
        if count not in self._fused and space.spec.is_shipped and space.spec.names("inner_products"):
            space = dataclasses.replace(space, variables={**space.variables, "inner_products": count})
            slots = dict.fromkeys(("x", "y", "partner", "sums"), "Q")
            self._fused[count] = KernelProgram(
                self._device, space, self._configuration, self._format, self._arguments, slots, {}
            )
        return self._fused.get(count)

    def with_workspace(self) -> Launch:
        device = self._device
        named: dict[Any, Any] = {**self._arguments, **dict.fromkeys(self._workspace_bytes, np.uint64(0))}
        if any(self._workspace_bytes.values()):
            with device.setup():
                named |= {name: device.zeros(size) for name, size in self._workspace_bytes.items()}
        leading = [named[name] for name in self._space.spec.file.arguments]
        run = launcher(device, self._function, self._geometry, leading, self._codes)
        if not self._stand_ins:
            return run
        addresses = {place: device.address(array) for place, array in self._stand_ins.items()}

        def launch(stream: int, *operands: Any) -> None:
            run(stream, *[addresses.get(place, value) for place, value in enumerate(operands)])

        vars(launch)["arrays"] = self._stand_ins
        return launch


def fusing(product: Program, inner_products: int) -> Program | None:
    """An SpMV kernel that also sums that many inner products for a solver, or None if it cannot."""
    if not inner_products:
        return product
    return product.with_inner_products(inner_products) if isinstance(product, KernelProgram) else None


class CompositeProgram:
    """Its workspace is its steps', and the temporaries."""

    def __init__(
        self, device: Device, operation: Operation[Any], composite: Composite, programs: Sequence[Program]
    ) -> None:
        self._device, self._programs, temporaries = device, programs, composite.temporaries
        self._temporary_bytes = [math.prod(shape) * item_bytes(dtype) for shape, dtype in temporaries.values()]
        self.size_bytes = sum(self._temporary_bytes) + sum(program.size_bytes for program in programs)
        self.reorder_us = max(program.reorder_us for program in programs)
        # A step's values are picked from the call's, the temporaries' addresses, and these constants.
        self._constants: list[Any] = [packed_stride(shape, dtype) for shape, dtype in temporaries.values()]
        self._names = [*operation.slots, *temporaries, *(f"{name}.stride" for name in temporaries)]
        self._pickers = [itemgetter(*self._places(step)) for step in composite.steps.values()]

    def _places(self, step: Step) -> list[int]:
        """An array that the step is not given is absent, and such a number has its default."""
        operation, places = OPERATIONS[step.case.op], []
        defaults = dict(
            zip((each.name for each in operation.numbers), operation.default_numbers(step.case), strict=True)
        )
        for slot in operation.slots:
            name, dot, part = slot.partition(".")
            if name in step.operands:
                places.append(self._names.index(step.operands[name] + dot + part))
            else:
                places.append(len(self._names))
                self._names.append("")
                self._constants.append(defaults.get(slot, 0))
        return places

    def with_workspace(self) -> Launch:
        with self._device.setup():
            launches = [program.with_workspace() for program in self._programs]
            temporaries = [self._device.zeros(size) for size in self._temporary_bytes]
        own = (*map(self._device.address, temporaries), *self._constants)
        steps = list(zip(launches, self._pickers, strict=True))
        lock = threading.Lock()  # or two threads could mix their launches in one stream

        def launch(stream: int, *operands: Any) -> None:
            values = operands + own
            with lock:
                for step, pick in steps:
                    step(stream, *pick(values))

        vars(launch)["arrays"] = temporaries
        return launch
