"""Joins a candidate to a matrix: builds the format, compiles the kernel and packs the arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.launcher import launcher
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.matrix.formats.stored import Stored
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.operation import Bound, Candidate, Case, Operation
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec, catalogue


@dataclass(frozen=True)
class Problem:
    """One case of one matrix on one device. Use it inside `device.setup`."""

    device: Device
    matrix: Csr
    features: Mapping[str, float]
    case: Case

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.case.op]

    @cached_property
    def facts(self) -> dict[str, float]:
        return self.case.facts(self.features, self.device.gpu)

    def space(self, spec: Spec) -> Space:
        return Space(spec, self.case.dtype, self.facts)

    def store(self, spec: Spec, settings: Mapping[str, int]) -> Stored:
        """Raises Unsuitable if the format would need too much padding."""
        return FORMATS[spec.file.format.name].build(self.matrix, self.case.dtype, **settings)

    def bind(self, candidate: Candidate) -> Bound:
        if candidate.kernel in self.operation.vendor_kernels:
            return self.operation.bind_vendor(self.device, self.matrix, self.case, candidate.kernel)
        return BoundKernel(self, self.space(catalogue()[candidate.kernel]), candidate.parameters)


def matrix_arguments(spec: Spec, stored: Stored, workspaces: Mapping[str, Array]) -> list[Any]:
    """The arrays and NumPy scalars that come first in the kernel's arguments."""
    named = {**stored.arrays, **workspaces, **{name: np.int32(size) for name, size in stored.sizes.items()}}
    return [named[name] for name in spec.file.arguments]


class BoundKernel:
    """Holds the arrays that its kernel takes, and nothing else of the matrix."""

    def __init__(self, problem: Problem, space: Space, configuration: Configuration) -> None:
        self._device, self._spec = problem.device, space.spec
        built = problem.store(space.spec, space.settings(configuration))
        used = {name: self._device.keep(a) for name, a in built.arrays.items() if name in space.spec.file.arguments}
        self._stored = Stored(used, built.sizes, built.workspace_bytes)
        self._function = self._device.compile(space.source(configuration), space.spec.name)
        self._geometry = space.geometry(configuration, built.sizes)
        if self._geometry.shared_bytes:
            self._device.allow_shared(self._function, self._geometry.shared_bytes)
        self._codes = problem.operation.operand_codes(problem.case)
        self._launchers: dict[int, Callable[..., None]] = {}
        self._workspaces: list[Array] = []
        self.size_bytes = sum(array.nbytes for array in used.values()) + sum(built.workspace_bytes.values())

    def __call__(self, stream: int, *operands: Any) -> None:
        (self._launchers.get(stream) or self._launcher_for(stream))(*operands)

    def _launcher_for(self, stream: int) -> Callable[..., None]:
        """Launches on different streams may overlap, so each stream has its own workspace."""
        device = self._device
        workspaces: dict[str, Array] = dict.fromkeys(self._stored.workspace_bytes, np.uint64(0))
        if any(self._stored.workspace_bytes.values()):
            with device.setup_beside(stream):
                workspaces = {name: device.zeros(size) for name, size in self._stored.workspace_bytes.items()}
            self._workspaces.extend(workspaces.values())
        leading = [
            item if isinstance(item, np.generic) else np.uint64(device.address(item))
            for item in matrix_arguments(self._spec, self._stored, workspaces)
        ]
        launch = launcher(device, self._function, self._geometry, stream, leading, self._codes)
        return self._launchers.setdefault(stream, launch)
