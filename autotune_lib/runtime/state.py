"""The one state of a matrix: its arrays and formats on each GPU, and the ladders and plans that use them."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from threading import Lock
from typing import Any

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, device_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.diagonal import inverse_diagonal
from autotune_lib.programs.listing import listing_program
from autotune_lib.runtime.call_log import CallLog
from autotune_lib.runtime.checks import refuse_capture
from autotune_lib.runtime.ladder import Ladder
from autotune_lib.runtime.placement import Placement
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.options import Options


class MatrixState:
    def __init__(self, matrix: Csr, parent: "MatrixState | None" = None, twin: "MatrixState | None" = None) -> None:
        """`parent` is a matrix that differs only in its values, and `twin` only in the order of a caller's entries."""
        self.matrix, self.twin = matrix, twin
        with parent.lock if parent else nullcontext():
            self.placement: Placement = Placement(matrix, parent.placement if parent else None)
        self.lock: Lock = Lock()
        self.plans: dict[tuple[Any, ...], Plan] = {}
        self.ladders: dict[tuple[Case, int, Options], Ladder] = {}  # by case, GPU and options
        self.references: dict[Case, Callable[..., None]] = {}  # for calls on the host
        self._fits: dict[str, bool] = {}
        self._listings: dict[tuple[int, str | None], Bound] = {}
        self._jacobi: tuple[Any, Array] = None, None
        self.cycle: tuple[Any, Any] = None, None  # the multigrid cycle that a solve last built, after its key
        self.steps_to_spare = 0.0  # what multigrid would have saved the solves with M="auto" so far
        self._call_log = CallLog(matrix)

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
                known = self._jacobi = key, inverse_diagonal(self.placement.device_matrix(device), dtype, shift)
        return known[1]

    def listing(self, index: int, stream: int, dtype: str | None = None) -> Bound:
        """Returns a `Bound` that copies the matrix's entries into the caller's arrays on GPU `index`."""
        if (index, dtype) not in self._listings:
            refuse_capture(device := devices.open_device(index), stream, "listing a matrix's entries needs set-up")
            with device.setup():
                self._listings[index, dtype] = Bound(
                    device, listing_program(self.placement.device_matrix(device), dtype)
                )
        return self._listings[index, dtype]
