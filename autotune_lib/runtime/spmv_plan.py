"""The operands of an SpMV call."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import Library, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.ops.operation import Case
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.plan import Plan


class SpmvPlan(Plan):
    def __init__(
        self,
        explanation: Explanation,
        case: Case,
        shape: tuple[int, int],
        device: Device | None,
        run: Callable[..., None],
    ) -> None:
        super().__init__(explanation, case, shape, device, run)
        self._out_bytes, self._x_bytes = (length * np.dtype(case.dtype).itemsize for length in shape)
        self._largest = float(np.finfo(case.dtype).max)
        # Operands of a form that has passed once are not checked again.
        self._x_forms: set[Hashable] = set()
        self._out_forms: set[Hashable] = set()

    def __call__(self, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
        library = library_of(x, "x")
        source, form = library.probe(x)
        if form not in self._x_forms:
            view = library.view(x)
            self._check("x", library, view, self._shape[1:])
            if not view.contiguous:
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
            if type(out) is not type(x) and library_of(out, "out") is not library:
                raise TypeError(f"out must be a {library.name} array, as x is")
            target, form = library.probe(out)
            if form not in self._out_forms:
                self._check_out(library, out)
                self._out_forms.add(form)
            if -self._out_bytes < target - source < self._x_bytes and self._out_bytes and self._x_bytes:
                raise ValueError("out overlaps x, which is still being read: pass a separate array")
            library.written(out)

        device = self._device
        if device is None:
            self._run(library.on_host(x), library.on_host(out), alpha, beta)
        elif device.is_current():
            self._run(library.stream(x, self._device_index), source, target, alpha, beta)
        elif library.ambient_context:
            with borrowed(device, (source, self._x_bytes), (target, self._out_bytes)) as copies:
                self._run(device.stream, *copies, alpha, beta)
        else:
            with device.current():
                self._run(library.stream(x, self._device_index), source, target, alpha, beta)
        return out

    def _check_out(self, library: Library, out: Any) -> None:
        view = library.view(out)
        self._check("out", library, view, self._shape[:1])
        if not view.contiguous:
            raise ValueError("out is strided: pass a contiguous array")

    def _number(self, name: str, value: Any) -> float:
        if isinstance(value, str | complex | np.complexfloating) or not hasattr(value, "__float__"):
            raise TypeError(f"{name} is a {type(value).__name__}: pass a real number")
        if self._largest < abs(float(value)) < float("inf"):
            raise ValueError(f"{name} is {value}, which {self._case.dtype} cannot hold")
        return float(value)
