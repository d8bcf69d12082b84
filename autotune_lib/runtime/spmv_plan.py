"""The operands of an SpMV call."""

from collections.abc import Callable, Hashable
from typing import Any

from autotune_lib.gpu.arrays import Library, library_of
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.runtime.plan import Plan, Prepared, check_library


def _never(_: Any) -> bool:
    return False


class SpmvPlan(Plan):
    def __init__(self, prepared: Prepared, shape: tuple[int, int]) -> None:
        super().__init__(prepared)
        self._shape, self._item_bytes = shape, BYTES[self._case.dtype]
        self._out_bytes, self._x_bytes = (length * self._item_bytes for length in shape)
        # Operands of a form that has passed once are not checked again. The first such form is told soonest.
        self._x_forms: set[Hashable] = set()
        self._out_forms: set[Hashable] = set()
        self._library: Any = None
        self._is_usual_x: Callable[[Any], bool] = _never
        self._is_usual_out: Callable[[Any], bool] = _never

    def __call__(self, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
        if self._is_usual_x(x):
            library = self._library
        elif not self._passes("x", library := library_of(x, "x"), x):
            return self(library.contiguous(x), alpha, beta, out)
        source = library.address(x)
        if type(alpha) is not float or type(beta) is not float or not abs(alpha) + abs(beta) <= self._largest:
            alpha, beta = self._number("alpha", alpha), self._number("beta", beta)

        if out is None:
            if beta:
                raise ValueError("beta scales what `out` holds: pass `out`, or leave beta at 0")
            out = library.empty(x, self._shape[:1])
            target = library.address(out)
        else:
            if not (library is self._library and self._is_usual_out(out)):
                check_library(library, out, "out")
                if not self._passes("out", library, out):
                    raise ValueError("out is strided: pass a contiguous array")
            target = library.address(out)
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

    def _passes(self, operand: str, library: Library, vector: Any) -> bool:
        """Whether it is packed. Raises if it is wrong in any other way."""
        library.check_untraced()
        forms, length = (self._x_forms, self._shape[1]) if operand == "x" else (self._out_forms, self._shape[0])
        if (form := library.probe(vector)[1]) in forms:
            return True
        self._check(operand, library, view := library.view(vector), (length,), self._case.dtype)
        if length > 1 and view.strides != (self._item_bytes,):
            return False
        self._library = self._library or library
        if library is self._library and not forms:
            setattr(self, f"_is_usual_{operand}", library.recogniser(vector) or _never)
        forms.add(form)
        return True
