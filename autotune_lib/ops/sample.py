"""Operands to measure with, and the check of their results."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.dtypes import widened


@dataclass(frozen=True)
class Result:
    """An array that a kernel writes."""

    array: Array
    expected: Array
    tolerance: Array | None  # None for whole numbers, which must be equal
    read: Callable[[Array], Array] = widened  # makes it like `expected`

    def mistake(self, name: str) -> str | None:
        """Where the first wrong element is, what came and what was expected."""
        actual, is_close = self.read(self.array), _is_close(array_module(self.array))
        agreement = (
            actual == self.expected if self.tolerance is None else is_close(actual, self.expected, self.tolerance)
        )
        if agreement.all():
            return None
        first, wrong = int(agreement.argmin()), agreement.size - int(agreement.sum())
        found, wanted = (array.ravel()[first].item() for array in (actual, self.expected))
        place, share = _element(name, first, agreement.shape), f"{wrong:,} of {agreement.size:,}"
        return f"{place} is {_shown(found)}, where {_shown(wanted)} was expected ({share} are wrong)"


@dataclass(frozen=True)
class Sample:
    operands: tuple[Any, ...]  # arrays and NumPy scalars, in the order of the operation's slots
    results: dict[str, Result]
    guarded: dict[str, tuple[Array, Array]] = field(default_factory=dict)  # inputs, each with a copy of its start
    remedy: str = ""  # for a kernel that changes one of those

    def guarding(self, inputs: Mapping[str, Array]) -> "Sample":
        copies = {name: (array, array.copy()) for name, array in inputs.items()}
        return dataclasses.replace(self, guarded=copies | self.guarded)

    def spoil(self) -> None:
        """Fills the results with NaN and puts the inputs back, so that no launch passes on what another did."""
        for result in self.results.values():
            _bits(result.array).fill(-1)
        for array, initial in self.guarded.values():
            array[...] = initial

    def mistake(self) -> str | None:
        for name, (array, initial) in self.guarded.items():
            if name not in self.results and (changes := _bits(array) != _bits(initial)).any():
                first = int(changes.argmax()) * array.size // changes.size
                found, wanted = (each.ravel()[first].item() for each in (array, initial))
                place = _element(name, first, array.shape)
                return f"it changes its input {place} from {_shown(wanted)} to {_shown(found)}{self.remedy}"
        return next(filter(None, (result.mistake(name) for name, result in self.results.items())), None)


def _bits(array: Array) -> Array:
    return array.view(f"int{8 * min(8, array.itemsize)}")


def _shown(number: complex) -> str:
    return str(number) if isinstance(number, int) else f"{number:.9g}"


def _element(name: str, flat_index: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(flat_index, shape)))}]"


def launch_values(device: Device, operands: Iterable[Any]) -> list[float]:
    return [item.item() if isinstance(item, np.generic) else device.address(item) for item in operands]


@cache
def _is_close(xp: ModuleType) -> Any:
    if xp is np:
        return lambda actual, expected, tolerance: abs(actual - expected) <= tolerance
    # One pass and no temporaries: on a large output those would take longer than the trial.
    return xp.ElementwiseKernel("A a, E e, T t", "bool close", "close = fabs(double(a) - double(e)) <= t", "is_close")
