"""What the plans of one matrix share on each GPU, and what it hands on to a matrix with other values."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from autotune_lib.gpu.arrays import HOST, device_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import DTYPES
from autotune_lib.matrix.formats.stored import Stored
from autotune_lib.programs.device_matrix import DeviceMatrix, Shared, on_host, own_arrays, snapshot
from autotune_lib.programs.features import MatrixFeatures
from autotune_lib.selection.choice import Choice


@dataclass(slots=True)
class LadderProgress:
    """The progress of one case up its ladder."""

    calls: int = 0
    is_choosing: bool = False  # on another thread
    has_chosen: bool = False
    estimated: dict[bool, Choice] = field(default_factory=dict)  # by whether it counted on symmetric values


@dataclass
class Structure:
    """Data that is computed on first use, and shared by matrices that differ only in their values."""

    features: MatrixFeatures | None = None
    quick_formats: dict[int, dict[Hashable, Stored]] = field(default_factory=dict)  # by GPU
    formats: dict[int, dict[str, Any]] = field(default_factory=dict)  # by GPU, from the latest `with_values` copy
    # By GPU, case and options.
    progress: dict[Hashable, LadderProgress] = field(default_factory=lambda: defaultdict(LadderProgress))


class Placement:
    """The part of a matrix's state that ladders hold. It holds no ladder, since a cycle would keep GPU memory."""

    def __init__(self, matrix: Csr, parent: "Placement | None" = None) -> None:
        """`parent` is a matrix that differs only in its values. All its other arrays on devices are reused."""
        self.matrix = matrix
        self.structure: Structure = parent.structure if parent else Structure()
        self._shared: dict[int, Shared] = {device_of(matrix.indptr): own_arrays(matrix)}
        self._inherited: list[object] = []
        self._is_in_a_series = parent is not None
        parents = {index: parent._structural(index) for index in parent._shared.copy()} if parent else {}
        for index, structural in (*self.structure.formats.copy().items(), *parents.items()):
            self._shared.setdefault(index, WeakValueDictionary()).update(structural)
            self._inherited += structural.values()

    def _structural(self, index: int) -> dict[str, Any]:
        return {key: each for key, each in snapshot(self._shared[index]).items() if key not in DTYPES}

    def hand_on(self, index: int) -> None:
        """Keeps the formats on GPU `index` for the next `with_values` copy, as their parent may never be called."""
        if self._is_in_a_series:
            self.structure.formats[index] = self._structural(index)

    def device_matrix(self, device: Device) -> DeviceMatrix:
        """Returns the matrix for `device`. One on another GPU is copied via the host, as only that GPU may read it."""
        is_in_reach = device_of(self.matrix.indptr) in (HOST, device.gpu.index)
        shared = self._shared.setdefault(device.gpu.index, WeakValueDictionary())
        return DeviceMatrix(device, self.matrix if is_in_reach else on_host(self.matrix), shared)
