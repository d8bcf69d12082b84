"""How far each result of a kernel on plain arrays may be from the expected one.

Rounding errors are relative to the terms that were added up, which may be far larger than their sum. So an element is
allowed an error relative to itself, and one relative to the elements of about its size. Much larger ones, such as a
mask's, say nothing about it. Where that is too strict, the result's sensitivity to its inputs decides.
"""

import time
from collections.abc import Callable, Mapping

import numpy as np

from autotune_lib.matrix.csr import Array, array_module

_OCTAVES, _LEAST_EXPONENT = 2100, -1074  # of float64
_MISSING = 1000  # a gap of empty octaves that should hold this many elements splits the magnitudes into groups
_LEAST_CHANGE = 32  # a kernel must reproduce an element's update if that exceeds this many epsilons of the element
_RESIDUE = 1e-12  # the rounding error that a float64 reference may leave where the exact result is zero
_MOST_RUNS, _PATIENCE_S = 8, 10

# Takes a share and a seed, changes each input at random by about that share, and returns the results by name.
Rerun = Callable[[float, int], Mapping[str, Array]]


def _root_mean_square(sizes: Array) -> float:
    largest = float(sizes.max()) if sizes.size else 0.0
    return largest and largest * float(((sizes / largest) ** 2).mean()) ** 0.5


def _scales_by_octave(counts: np.ndarray) -> np.ndarray:
    """Estimates the size of the summed terms for each octave (power of two), from the count of results in each.

    If sums scatter around zero with spread s, a share q of them is smaller than about q * s. So each octave gives an
    estimate of s, and takes the least one among itself and the larger octaves of its group.
    """
    scales, used = np.zeros(len(counts)), np.flatnonzero(counts)
    missing = counts[used].cumsum()[:-1] * (np.exp2(np.minimum(np.diff(used) - 1, 32)) - 1)
    for group in np.split(used, np.flatnonzero(missing >= _MISSING) + 1):
        with np.errstate(over="ignore"):
            spreads = np.ldexp(counts[group].sum() / counts[group].cumsum(), group + _LEAST_EXPONENT)
        scales[group] = np.minimum.accumulate(spreads[::-1])[::-1]
    return scales


def scales_of(sizes: Array) -> Array:
    """Estimates, for each of these finite magnitudes, the size of the terms that were summed to give it."""
    xp, overall = array_module(sizes), _root_mean_square(sizes)
    if not overall:
        return sizes
    is_zero = sizes <= _RESIDUE * min(1, overall)
    octaves = xp.where(is_zero, 0, xp.frexp(sizes)[1] - _LEAST_EXPONENT)
    counts = np.array(xp.bincount(octaves.ravel(), minlength=_OCTAVES).tolist())
    counts[0] = 0
    scales = np.minimum(_scales_by_octave(counts), overall)
    scales[0] = min(1, scales[np.flatnonzero(counts)[0]])
    return xp.asarray(scales)[octaves]


class Tolerances:
    """The tolerances of the results for one set of inputs. `widen` raises them where a result proves sensitive."""

    def __init__(self, rerun: Rerun | None) -> None:
        self._rerun, self._runs, self._spent_s = rerun, 0, 0.0
        self._known: dict[str, tuple[Array, Array, float, float]] = {}
        self._step = 0.0

    def add(self, name: str, expected: Array, sizes: Array, units: float, epsilon: float) -> Array:
        """`sizes` are the finite magnitudes of `expected`."""
        tolerance = (sizes + scales_of(sizes)) * (relative := units * epsilon)
        self._known[name] = expected, tolerance, relative, _root_mean_square(sizes)
        self._step = max(self._step, relative / 32, 2 * epsilon)
        return tolerance

    def widen(self, name: str, actual: Array) -> bool:
        """Reruns with perturbed inputs, and raises the tolerances by how far results move. False if that cannot help.

        No tolerance grows beyond what the root mean square of its array would give.
        """
        if not self._rerun or self._runs == _MOST_RUNS or self._spent_s > _PATIENCE_S:
            return False
        expected = self._known[name][0]
        if not ((actual == expected) | (abs(actual - expected) <= self._ceiling(name))).all():
            return False
        started, self._runs = time.perf_counter(), self._runs + 1
        try:
            moved = self._rerun(self._step, self._runs)
        except ValueError:
            self._rerun = None
            return False
        self._spent_s += time.perf_counter() - started
        for each in self._known.keys() & moved.keys():
            expected, tolerance, relative, _ = self._known[each]
            xp, allowed = array_module(expected), abs(moved[each] - expected) * (relative / self._step)
            allowed = xp.where(xp.isfinite(allowed), xp.minimum(allowed, self._ceiling(each)), 0)
            xp.maximum(tolerance, allowed, out=tolerance)
        return True

    def _ceiling(self, name: str) -> Array:
        expected, _, relative, overall = self._known[name]
        return (finite_sizes(expected) + overall) * relative


def update_limits(expected: Array, start: Array, tolerance: Array, epsilon: float) -> Array | None:
    """For an updated array, the errors that would lose much of an element's change. None if `tolerance` is stricter."""
    with np.errstate(invalid="ignore"):
        changes = finite_sizes(expected - start)
    limits = array_module(changes).where(changes > _LEAST_CHANGE * epsilon * abs(expected), changes / 4, np.inf)
    return limits if (limits < tolerance).any() else None


def finite_sizes(numbers: Array) -> Array:
    """Returns the magnitudes, with 0 for NaN or an infinity, so that only an equal infinity matches one."""
    xp = array_module(numbers)
    return xp.where(xp.isfinite(numbers), abs(numbers.astype("float64", copy=False)), 0)
