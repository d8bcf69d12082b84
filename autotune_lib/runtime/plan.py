"""A chosen kernel with its matrix, and what every operation's call has in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune_lib.gpu.arrays import HOST, Library, View, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.dtypes import sum_dtype
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Shape
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.quick_start import QuickStart
from autotune_lib.runtime.schedule import Schedule

_LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in ("float32", "float64")}


def place(device: int) -> str:
    return "the host" if device == HOST else f"GPU {device}"


@dataclass(frozen=True)
class Prepared:
    """`run` takes a stream and addresses if there is a device, and NumPy arrays if not."""

    explanation: Explanation
    case: Case
    device: Device | None
    run: Callable[..., None]
    schedule: Schedule | QuickStart | None = None  # if the kernel may change; `explanation` is then the first's


class Plan:
    """Made by `at.plan`. Calling it checks the operands and launches, and does nothing else."""

    def __init__(self, prepared: Prepared) -> None:
        self._case, self._device = prepared.case, prepared.device
        self._explanation, self._run, self._schedule = prepared.explanation, prepared.run, prepared.schedule
        self._device_index = self._device.gpu.index if self._device else HOST
        self._largest = _LARGEST[sum_dtype(self._case.dtype)]

    @property
    def explanation(self) -> Explanation:
        return self._schedule.choice.explanation if self._schedule else self._explanation

    def __repr__(self) -> str:
        return f"<{self._case.op} plan, {self._case.dtype} on {place(self._device_index)}: {self.explanation.kernel}>"

    def _check(self, operand: str, library: Library, view: View, shape: Shape, dtype: str) -> None:
        if view.shape != shape:
            raise ValueError(f"{operand} has shape {tuple(view.shape)}: for this call it must be {shape}")
        if (name := library.dtype_name(view.dtype)) != dtype:
            raise TypeError(f"{operand} has dtype {name}, but the call is in {dtype}: convert it")
        if view.device != self._device_index:
            raise ValueError(
                f"{operand} is on {place(view.device)}, but the call runs on {place(self._device_index)}: move it"
            )

    def _number(self, name: str, value: Any) -> float:
        if isinstance(value, str | complex | np.complexfloating) or not hasattr(value, "__float__"):
            raise TypeError(f"{name} is a {type(value).__name__}: pass a real number")
        if getattr(value, "requires_grad", False):
            raise TypeError(f"{name} has no gradient here: to learn it, multiply by it outside the call")
        if self._largest < abs(float(value)) < float("inf"):
            raise ValueError(f"{name} is {value}, which {sum_dtype(self._case.dtype)} cannot hold")
        return float(value)


def check_library(library: Library, array: Any, operand: str) -> None:
    if library_of(array, operand) is not library:
        raise TypeError(f"{operand} must be a {library.name} array, as the first operand is")
