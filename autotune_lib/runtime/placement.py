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
    """How far one case has come."""

    calls: int = 0
    is_choosing: bool = False  # on another thread
    has_chosen: bool = False
    estimated: Choice | None = None


@dataclass
class Structure:
    """Worked out on first use, and shared by matrices that differ only in their values."""

    features: MatrixFeatures | None = None
    quick_formats: dict[int, dict[Hashable, Stored]] = field(default_factory=dict)  # by GPU
    formats: dict[int, dict[str, Any]] = field(default_factory=dict)  # by GPU, those of the latest in a series
    # By GPU, case and options.
    progress: dict[Hashable, LadderProgress] = field(default_factory=lambda: defaultdict(LadderProgress))


class Placement:
    def __init__(self, matrix: Csr, parent: "Placement | None" = None) -> None:
        """`parent` differs only in its values. All else that it has on devices is taken over."""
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
        """Keeps its formats on that GPU for the next of a series, whose common parent may never be called."""
        if self._is_in_a_series:
            self.structure.formats[index] = self._structural(index)

    def device_matrix(self, device: Device) -> DeviceMatrix:
        """A matrix on another GPU comes by way of the host, as only its own GPU may read it."""
        is_in_reach = device_of(self.matrix.indptr) in (HOST, device.gpu.index)
        shared = self._shared.setdefault(device.gpu.index, WeakValueDictionary())
        return DeviceMatrix(device, self.matrix if is_in_reach else on_host(self.matrix), shared)
