"""Operands to measure with, and the check of their result."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.dtypes import widened


@dataclass(frozen=True)
class Sample:
    operands: tuple[Any, ...]  # arrays and NumPy scalars, in the kernel's order
    output: Array
    expected: Array
    tolerance: Array

    def spoil(self) -> None:
        """Fills the output with NaN, so that nothing a kernel leaves unwritten can pass."""
        self.output.view("uint8").fill(255)

    def is_right(self) -> bool:
        return bool(self._agreement().all())

    def _agreement(self) -> Array:
        return _is_close(array_module(self.output))(widened(self.output), self.expected, self.tolerance)

    def mistake(self, name: str = "out") -> str | None:
        """Where the first wrong element is, what came and what was expected."""
        if (agreement := self._agreement()).all():
            return None
        first, wrong = int(agreement.argmin()), agreement.size - int(agreement.sum())
        found, wanted = (array.ravel()[first].item() for array in (widened(self.output), self.expected))
        place = element(name, first, agreement.shape)
        return f"{place} is {found:.9g}, where {wanted:.9g} was expected ({wrong:,} of {agreement.size:,} are wrong)"


def element(name: str, flat_index: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(flat_index, shape)))}]"


def launch_values(device: Device, operands: Iterable[Any]) -> list[float]:
    return [item.item() if isinstance(item, np.generic) else device.address(item) for item in operands]


def scratch_array(device: Device, size_bytes: int) -> Array:
    """This byte makes an ordinary number in every dtype."""
    return device.xp.full(max(1, size_bytes), 0x3C, "uint8")


@cache
def _is_close(xp: ModuleType) -> Any:
    if xp is np:
        return lambda actual, expected, tolerance: abs(actual - expected) <= tolerance
    # One pass and no temporaries: on a large output those would take longer than the trial.
    return xp.ElementwiseKernel("A a, E e, T t", "bool close", "close = fabs(double(a) - double(e)) <= t", "is_close")
