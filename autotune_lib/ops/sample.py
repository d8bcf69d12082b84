"""Operands to measure with, and the check of their results."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.matrix.dtypes import widened
from autotune_lib.ops.guard_bands import Guarded
from autotune_lib.ops.tolerance import finite_sizes

_OUTLIER = 8  # an update counts as lost if its error is this many times the other elements' largest


@dataclass(frozen=True)
class Result:
    """An array that a kernel writes."""

    array: Array
    expected: Array
    tolerance: Array | None  # None for whole numbers, which must be equal
    read: Callable[[Array], Array] = widened  # converts `array` to the form of `expected`
    widen: Callable[[Array], bool] | None = None  # takes a failing result, and returns whether it raised the tolerance
    update_limits: Array | None = None  # as `tolerance.update_limits` gives them

    def _agreement(self, actual: Array) -> Array:
        if self.tolerance is None:
            return actual == self.expected
        is_close = _is_close(array_module(self.array))
        with np.errstate(invalid="ignore", over="ignore"):
            agreement = is_close(actual, self.expected, self.tolerance)
            while self.widen and not agreement.all() and self.widen(actual):
                agreement = is_close(actual, self.expected, self.tolerance)
            return agreement if self.update_limits is None else agreement & ~self._lost_updates(actual)

    def _lost_updates(self, actual: Array) -> Array:
        """Marks the elements whose in-place update the kernel has missed.

        Rounding can also lose a small update, so an element counts only if its error is far above the others'.
        """
        errors = finite_sizes(actual - self.expected)
        if not (suspects := errors > self.update_limits).any():
            return suspects
        shares = finite_sizes(errors / self.tolerance)
        return suspects & (shares > _OUTLIER * (shares * ~suspects).max())

    def mistake(self, name: str) -> str | None:
        """Describes the first wrong element with its actual and expected values, or returns None."""
        agreement = self._agreement(actual := self.read(self.array))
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
    # Each input, with a copy of its initial value.
    guarded: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    remedy: str = ""  # advice that ends the message about a kernel that changes an input
    bands: tuple[Guarded, ...] = ()

    def with_bands(self, more: Iterable[Guarded]) -> "Sample":
        """Returns a copy that also checks the guard bands of further arrays, such as the launch's workspaces."""
        return dataclasses.replace(self, bands=(*self.bands, *more))

    def banded(self, names: Sequence[str]) -> "Sample":
        """A copy whose arrays have guard bands, and whose inputs must not change. `names` are those of the operands."""
        arrays = {
            name: each for name, each in zip(names, self.operands, strict=True) if not isinstance(each, np.generic)
        }
        bands = {id(each): Guarded(name, each) for name, each in arrays.items()}
        copy = Sample(
            tuple(bands[id(each)].array if id(each) in bands else each for each in self.operands),
            {name: dataclasses.replace(each, array=bands[id(each.array)].array) for name, each in self.results.items()},
            {name: (bands[id(each)].array, initial) for name, (each, initial) in self.guarded.items()},
            bands=tuple(bands.values()),
        )
        return copy.guarding({name: bands[id(each)].array for name, each in arrays.items() if name not in self.results})

    def guarding(self, inputs: Mapping[str, Array]) -> "Sample":
        copies = {name: (array, array.copy()) for name, array in inputs.items()}
        return dataclasses.replace(self, guarded=copies | self.guarded)

    def poison_outputs(self) -> None:
        """Fills the results with NaN and restores the inputs, so that no launch passes on an earlier one's results."""
        for result in self.results.values():
            _bits(result.array).fill(-1)
        for array, initial in self.guarded.values():
            array[...] = initial
        for each in self.bands:
            each.refill()

    def changed(self) -> list[tuple[Array, Array]]:
        """The operands that a launch has updated in place, each with its initial value."""
        pairs = (pair for name, pair in self.guarded.items() if name in self.results)
        return [(array, initial) for array, initial in pairs if (_bits(array) != _bits(initial)).any()]

    def unwritten(self) -> str | None:
        """The first element of an output in floating point that is still as `poison_outputs` left it."""
        for name, array in ((name, each.array) for name, each in self.results.items() if name not in self.guarded):
            if array.dtype.kind in "fc" and (untouched := _bits(array) == -1).any():
                return _element(name, int(untouched.argmax()) * array.size // untouched.size, array.shape)
        return None

    def trespass(self) -> str | None:
        """Describes a write to anything but the results, or returns None."""
        if outside := next(filter(None, (each.mistake() for each in self.bands)), None):
            return outside
        for name, (array, initial) in self.guarded.items():
            if name not in self.results and (changes := _bits(array) != _bits(initial)).any():
                first = int(changes.argmax()) * array.size // changes.size
                found, wanted = (each.ravel()[first].item() for each in (array, initial))
                place = _element(name, first, array.shape)
                return f"it changes its input {place} from {_shown(wanted)} to {_shown(found)}{self.remedy}"
        return None

    def mistake(self) -> str | None:
        return self.trespass() or next(filter(None, (each.mistake(name) for name, each in self.results.items())), None)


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
        return lambda actual, expected, tolerance: (abs(actual - expected) <= tolerance) | (actual == expected)
    # One pass and no temporaries: on a large output those would take longer than the trial.
    test = "close = fabs(double(a) - double(e)) <= t || double(a) == double(e)"
    return xp.ElementwiseKernel("A a, E e, T t", "bool close", test, "is_close")
