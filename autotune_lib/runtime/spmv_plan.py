"""The operands of an SpMV call."""

from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import Library, View, library_of
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.runtime.plan import Plan

_ITEM_BYTES = {"float32": 4, "float64": 8}
_FLOAT32_MAX = float(np.finfo("float32").max)


class SpmvPlan(Plan):
    def __call__(self, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
        library = library_of(x, "x")
        return self._multiply(library, library.view(x), x, alpha, beta, out)

    def _multiply(self, library: Library, source: View, x: Any, alpha: float, beta: float, out: Any) -> Any:
        rows, cols = self._shape
        self._check("x", library, source, (cols,))
        alpha, beta = self._number("alpha", alpha), self._number("beta", beta)
        if not source.contiguous:
            x = library.contiguous(x)
            source = library.view(x)
        item_bytes = _ITEM_BYTES[self._case.dtype]

        if out is None:
            if beta:
                raise ValueError("beta scales what `out` holds: pass `out`, or leave beta at 0")
            out = library.empty(x, (rows,))
            target = library.view(out)
        else:
            if type(out) is not type(x) and library_of(out, "out") is not library:
                raise TypeError(f"out must be a {library.name} array, as x is")
            target = library.view(out)
            self._check("out", library, target, (rows,))
            if not target.contiguous:
                raise ValueError("out is strided: pass a contiguous array")
            if -rows * item_bytes < target.address - source.address < cols * item_bytes and rows and cols:
                raise ValueError("out overlaps x, which is still being read: pass a separate array")
            library.written(out)

        device = self._device
        if device is None:
            self._run(library.on_host(x), library.on_host(out), alpha, beta)
        elif device.is_current():
            self._run(library.stream(x, source.device), source.address, target.address, alpha, beta)
        elif library.ambient_context:
            with borrowed(device, (source.address, cols * item_bytes), (target.address, rows * item_bytes)) as copies:
                self._run(device.stream, *copies, alpha, beta)
        else:
            with device.current():
                self._run(library.stream(x, source.device), source.address, target.address, alpha, beta)
        return out

    def _number(self, name: str, value: Any) -> float:
        if type(value) is not float:
            if isinstance(value, str | complex | np.complexfloating) or not hasattr(value, "__float__"):
                raise TypeError(f"{name} is a {type(value).__name__}: pass a real number")
            value = float(value)
        if abs(value) > _FLOAT32_MAX and self._case.dtype == "float32":
            raise ValueError(f"{name} is {value}, which float32 cannot hold")
        return value
