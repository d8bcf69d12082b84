"""What every cuSPARSE candidate does: keep one prepared routine for each stream and set of strides."""

from typing import Any

from autotune_lib.gpu import cusparse
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.resident import Resident


class Vendor:
    def __init__(self, resident: Resident, usual_strides: tuple[int, ...] = ()) -> None:
        """Prepares the first routine now, so that an algorithm that does not apply is refused now."""
        self._device, self._shape, self._usual_strides = resident.device, resident.matrix.shape, usual_strides
        if not 0 < resident.matrix.nnz <= self._shape[0] * self._shape[1]:
            raise Unsuitable("cuSPARSE needs at least one entry, and no more than the matrix has positions")
        try:
            self._spare: dict[tuple[int, ...], Any] = {usual_strides: self._prepare(*usual_strides)}
        except cusparse.Unsupported as reason:
            raise Unsuitable(str(reason)) from None
        self._routines: dict[tuple[int, ...], cusparse.Routine] = {}
        self.size_bytes: int = self._spare[usual_strides].buffer.nbytes

    def reserve(self, stream: int) -> None:
        self._routine(stream, *self._usual_strides)

    def _prepare(self, *strides: int) -> cusparse.Routine:
        raise NotImplementedError

    def _routine(self, stream: int, *strides: int) -> cusparse.Routine:
        key = (stream, *strides)
        if key not in self._routines:
            with self._device.setup_beside(stream):
                self._routines.setdefault(key, self._spare.pop(strides, None) or self._prepare(*strides))
        return self._routines[key]
