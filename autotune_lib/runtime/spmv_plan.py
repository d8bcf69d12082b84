"""The operands of an SpMV call."""

from collections.abc import Hashable
from typing import Any

from autotune_lib.gpu.arrays import Library, library_of
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.runtime.plan import Plan, Prepared, check_library


class SpmvPlan(Plan):
    def __init__(self, prepared: Prepared, shape: tuple[int, int]) -> None:
        super().__init__(prepared)
        self._shape, self._item_bytes = shape, BYTES[self._case.dtype]
        self._out_bytes, self._x_bytes = (length * self._item_bytes for length in shape)
        # Operands of a form that has passed once are not checked again.
        self._x_forms: set[Hashable] = set()
        self._out_forms: set[Hashable] = set()

    def __call__(self, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
        library = library_of(x, "x")
        library.check_untraced()
        source, form = library.probe(x)
        if form not in self._x_forms:
            if not self._is_packed("x", library, x, self._shape[1]):
                return self(library.contiguous(x), alpha, beta, out)
            self._x_forms.add(form)
        if type(alpha) is not float or type(beta) is not float or not abs(alpha) + abs(beta) <= self._largest:
            alpha, beta = self._number("alpha", alpha), self._number("beta", beta)

        if out is None:
            if beta:
                raise ValueError("beta scales what `out` holds: pass `out`, or leave beta at 0")
            out = library.empty(x, self._shape[:1])
            target = library.probe(out)[0]
        else:
            if type(out) is not type(x):
                check_library(library, out, "out")
            target, form = library.probe(out)
            if form not in self._out_forms:
                if not self._is_packed("out", library, out, self._shape[0]):
                    raise ValueError("out is strided: pass a contiguous array")
                self._out_forms.add(form)
            if -self._out_bytes < target - source < self._x_bytes and self._out_bytes and self._x_bytes:
                raise ValueError("out overlaps x, which is still being read: pass a separate array")
            library.written(out)

        device = self._device
        if device is None:
            self._run(library.on_host(x), library.on_host(out), alpha, beta)
        elif library.ambient_context and not device.is_current():
            with borrowed(device, (source, self._x_bytes), (target, self._out_bytes)) as copies:
                self._run(device.stream, *copies, alpha, beta)
        else:
            self._run(library.stream(x, self._device_index), source, target, alpha, beta)
        return out

    def _is_packed(self, operand: str, library: Library, vector: Any, length: int) -> bool:
        view = library.view(vector)
        self._check(operand, library, view, (length,), self._case.dtype)
        return length < 2 or view.strides == (self._item_bytes,)
