"""The one state of a matrix: its arrays and formats on each GPU, and the ladders and plans that use them."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, device_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import DTYPES
from autotune_lib.matrix.formats.stored import Stored
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.device_matrix import DeviceMatrix, Shared, on_host, own_arrays, snapshot
from autotune_lib.programs.diagonal import inverse_diagonal
from autotune_lib.programs.features import MatrixFeatures
from autotune_lib.programs.listing import listing_program
from autotune_lib.runtime.call_log import CallLog
from autotune_lib.runtime.checks import refuse_capture
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.options import Options


@dataclass(slots=True)
class LadderProgress:
    """The progress of one case up its ladder."""

    calls: int = 0
    is_choosing: bool = False  # on another thread
    has_chosen: bool = False
    estimated: Choice | None = None


@dataclass
class Structure:
    """Data that is computed on first use, and shared by matrices that differ only in their values."""

    features: MatrixFeatures | None = None
    quick_formats: dict[int, dict[Hashable, Stored]] = field(default_factory=dict)  # by GPU
    formats: dict[int, dict[str, Any]] = field(default_factory=dict)  # by GPU, from the latest `with_values` copy
    # By GPU, case and options.
    progress: dict[Hashable, LadderProgress] = field(default_factory=lambda: defaultdict(LadderProgress))


class MatrixState:
    def __init__(self, matrix: Csr, parent: "MatrixState | None" = None) -> None:
        """`parent` is a matrix that differs only in its values. All its other arrays on devices are reused."""
        self.matrix = matrix
        self.structure: Structure = parent.structure if parent else Structure()
        self._shared: dict[int, Shared] = {device_of(matrix.indptr): own_arrays(matrix)}
        self._inherited: list[object] = []
        self._is_in_a_series = parent is not None
        with parent.lock if parent else nullcontext():
            parents = {index: parent._structural(index) for index in parent._shared.copy()} if parent else {}
        for index, structural in (*self.structure.formats.copy().items(), *parents.items()):
            self._shared.setdefault(index, WeakValueDictionary()).update(structural)
            self._inherited += structural.values()
        self.lock: Lock = Lock()
        self.plans: dict[tuple[Any, ...], Plan] = {}
        self.ladders: dict[tuple[Case, int, Options], Any] = {}  # a `Ladder` for each case, GPU and options
        self.references: dict[Case, Callable[..., None]] = {}  # for calls on the host
        self._fits: dict[str, bool] = {}
        self._listings: dict[tuple[int, str | None], Bound] = {}
        self._jacobi: tuple[Any, Array] = None, None
        self._call_log = CallLog(matrix)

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

    def log(self, op: str, request: Request, options: Options) -> None:
        if options.record:
            with self.lock:
                self._call_log.add(Path(options.record), op, request)

    def fits_values_in(self, half_dtype: str) -> bool:
        """Whether the matrix's values fit in `half_dtype`. If not, SpMM in that type keeps them in float32."""
        if half_dtype not in self._fits:
            index = device_of(self.matrix.indptr)
            with nullcontext() if index == HOST else devices.open_device(index).setup():
                self._fits[half_dtype] = self.matrix.fits_values_in(half_dtype)
        return self._fits[half_dtype]

    def inverse_diagonal(self, device: Device, dtype: str, shift: float | None) -> Array:
        """Returns the Jacobi preconditioner from `programs.diagonal`. The last result is cached."""
        if (known := self._jacobi)[0] != (key := (device, dtype, shift)):
            with device.setup():
                known = self._jacobi = key, inverse_diagonal(self.device_matrix(device), dtype, shift)
        return known[1]

    def listing(self, index: int, stream: int, dtype: str | None = None) -> Bound:
        """Returns a `Bound` that copies the matrix's entries into the caller's arrays on GPU `index`."""
        if (index, dtype) not in self._listings:
            refuse_capture(device := devices.open_device(index), stream, "listing a matrix's entries needs set-up")
            with device.setup():
                self._listings[index, dtype] = Bound(device, listing_program(self.device_matrix(device), dtype))
        return self._listings[index, dtype]
