"""What every cuSPARSE candidate does: a workspace is one prepared routine for each set of strides."""

from typing import Any

from autotune_lib.gpu import cusparse
from autotune_lib.gpu.bound import Launch
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.resident import Resident


class Vendor:
    reorder_us = 0.0

    def __init__(self, resident: Resident, usual_strides: tuple[int, ...] = ()) -> None:
        """Prepares the first routine now, so that an algorithm that does not apply is refused now."""
        self._device, self._shape, self._usual_strides = resident.device, resident.matrix.shape, usual_strides
        if not 0 < resident.matrix.nnz <= self._shape[0] * self._shape[1]:
            raise Unsuitable("cuSPARSE needs at least one entry, and no more than the matrix has positions")
        try:
            self._spare = {usual_strides: self._prepare(*usual_strides)}
        except cusparse.Unsupported as reason:
            raise Unsuitable(str(reason)) from None
        self.size_bytes: int = self._spare[usual_strides].buffer.nbytes

    def _prepare(self, *strides: int) -> cusparse.Routine:
        raise NotImplementedError

    def with_workspace(self) -> Launch:
        routines: dict[tuple[int, ...], cusparse.Routine] = {}
        count = len(self._usual_strides)

        def launch(stream: int, *operands: Any) -> None:
            """The strides are the last operands."""
            arrays, strides = (operands[:-count], operands[-count:]) if count else (operands, ())
            if strides not in routines:
                with self._device.setup():
                    routine = self._spare.pop(strides, None) or self._prepare(*strides)
                routines.setdefault(strides, routine)
            routines[strides](stream, *arrays)

        return launch
