"""Predicts the time of any configuration: the cost model, corrected by its errors on the nearest records.

A family is a kernel, or for a kernel that can order the rows by communities, one of its two ways to run. A value's
rank is its place among its parameter's sorted values. Slowdowns and errors are logarithms of a ratio of times.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from autotune_lib.database.nearest import Neighbour, Subject
from autotune_lib.database.records import Record
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.selection.cost_model import time_from_terms
from autotune_lib.selection.reordering import uses_communities
from autotune_lib.specs.expressions import evaluate
from autotune_lib.specs.hashes import OWN
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.spec_variables import L2_BYTES
from autotune_lib.specs.table import Table

_VOTERS = 6  # the most records that count for each family
_FALL_OFF, _LEAST_WEIGHT = 1.8, 0.002  # how fast a neighbour's weight decays with distance, and the cut-off
_OFF_DEFAULT, _UNTRIED_STEP, _WORST_SLOWDOWN, _UNPROVEN = 0.005, 0.015, 0.5, 0.1  # slowdowns
_PRIOR_WEIGHT = 0.05  # the weight of what is assumed without records. The nearest neighbour's weight is 1
_NEARBY = 3
_RELATIVE_SHARE = 0.4
_MODELLED_SHARE = 0.5  # scales down the model's differences within a family, as the records' slowdowns repeat them
_LIKELY_VALUES, _COMPETITIVE = 3, 1.15  # for a shortlist


class _Ranks:
    """Lays the ranks of all of a spec's parameters end to end, so that one array has a cell for every value."""

    def __init__(self, spec: Spec) -> None:
        self.values = {name: sorted(parameter.values) for name, parameter in spec.file.parameters.items()}
        counts = np.array([len(values) for values in self.values.values()])
        self.starts = np.cumsum(counts) - counts
        self.axis = np.repeat(np.arange(len(counts)), counts)  # each cell's parameter
        self.rank = np.arange(len(self.axis)) - self.starts[self.axis]
        # A curve has as many ranks again on either side of each parameter's own. `in_curve` is each cell's place there.
        self.in_curve = (3 * self.starts + counts)[self.axis] + self.rank
        # The parameters' origins are so far apart that one interpolation serves them all.
        self._origins = (5 * self.starts + 2 * counts).tolist()
        self._points = np.concatenate([at + np.arange(-n, 2 * n) for at, n in zip(self._origins, counts, strict=True)])

    def of(self, configuration: Configuration) -> np.ndarray:
        """For each cell, the rank of the configuration's value of that cell's parameter."""
        return np.array([values.index(configuration[name]) for name, values in self.values.items()])[self.axis]

    def curve(self, record: Record) -> np.ndarray:
        """The record's slowdown at every rank. Beyond the values that were tried, it grows a little with each step."""
        places, logs = [], []
        for origin, (name, values) in zip(self._origins, self.values.items(), strict=True):
            known, far = record.slowdowns.get(name, {}) | {record.parameters[name]: 1.0}, 2 * len(values)
            tried = [origin + rank for rank, value in enumerate(values) if value in known]
            own = [min(_WORST_SLOWDOWN, math.log(known[value])) for value in values if value in known]
            places += [tried[0] - far, *tried, tried[-1] + far]
            logs += [own[0] + far * _UNTRIED_STEP, *own, own[-1] + far * _UNTRIED_STEP]
        return np.interp(self._points, places, logs)


_ranks = lru_cache(maxsize=256)(_Ranks)


@dataclass(frozen=True, eq=False)
class _Evidence:
    """A neighbour's fastest record of one family."""

    record: Record
    family: str
    reorders: bool
    general: "_Evidence | None"  # the same neighbour's evidence for the most general kernel, or None if this is it
    gpu: Gpu
    best_us: float  # the best time of any of our kernels on that neighbour

    @cached_property
    def _space(self) -> Space:
        record, features = self.record, self.record.features
        variables = record.case.variables(dict.fromkeys(FEATURE_NAMES, 1.0) | features, self.gpu) | features
        variables[L2_BYTES] = features.get(L2_BYTES, 0)  # the L2 size of the GPU that the record was measured on
        return Space(catalogue()[record.kernel], record.dtype, variables)

    @cached_property
    def error(self) -> float:
        """The cost model's error on this record: the logarithm of the measured time over the modelled time."""
        terms = self._space.evaluate(self._space.spec.file.cost.terms, self.record.parameters)
        return math.log(self.record.time_us / float(time_from_terms(self._space, terms)))

    @cached_property
    def slowdowns(self) -> tuple[np.ndarray, np.ndarray]:
        """The record's slowdown curve, and each cell's index in it, shifted by the default's rank for its input."""
        ranks = _ranks(self._space.spec)
        return ranks.curve(self.record), ranks.in_curve + ranks.of(self._space.default())


def has_two_families(spec: Spec) -> bool:
    """Whether the kernel runs with and without communities. Each way has its own optimum, and so its own records."""
    return uses_communities(spec) and spec.file.cost.reorders != "1"


def _family(kernel: str, is_ordered: bool) -> str:
    return f"{kernel} by communities" if is_ordered else kernel


@lru_cache(maxsize=1024)
def _evidence(subject: Subject, gpu: Gpu) -> list[_Evidence]:
    """Returns each family's fastest record, ignoring users' kernels and values that the spec no longer lists."""
    specs, fastest = catalogue(), dict[str, tuple[Record, bool]]()
    for record in (each for each in reversed(subject.records) if each.time_us > 0 and OWN not in each.source_hash):
        if record.kernel not in specs:
            fastest[record.kernel] = record, False
        elif (spec := specs[record.kernel]).file.lists(record.parameters):
            reorders = bool(evaluate(spec.file.cost.reorders, record.parameters))
            fastest[_family(record.kernel, reorders and has_two_families(spec))] = record, reorders
    if not (ours := {family: record for family, (record, _) in fastest.items() if record.kernel in specs}):
        return []
    best_us = min(record.time_us for record in ours.values())
    name = max(ours, key=lambda family: (specs[ours[family].kernel].generality, family == ours[family].kernel))
    general = _Evidence(ours[name], name, fastest.pop(name)[1], None, gpu, best_us)
    return [general, *(_Evidence(record, each, way, general, gpu, best_us) for each, (record, way) in fastest.items())]


class Prediction(NamedTuple):
    """The predicted time of each configuration in a table, and whether it reorders the matrix's rows."""

    times_us: np.ndarray
    reorders: np.ndarray


class Predictor:
    def __init__(self, gpu: Gpu, neighbours: Sequence[Neighbour]) -> None:
        """Predicts for one problem. `neighbours` are that problem's, the nearest first."""
        self._known_slowdowns: dict[str, np.ndarray] = {}
        self.neighbours = neighbours
        self._votes: dict[str, list[tuple[float, _Evidence]]] = defaultdict(list)
        for neighbour in neighbours:
            if (weight := math.exp(-_FALL_OFF * (neighbour.distance - neighbours[0].distance))) > _LEAST_WEIGHT:
                for evidence in _evidence(neighbour.subject, gpu):
                    if len(votes := self._votes[evidence.family]) < _VOTERS:
                        votes.append((weight, evidence))
        self._support = {family: sum(weight for weight, _ in votes) for family, votes in self._votes.items()}

    def times_us(self, table: Table) -> np.ndarray:
        return self.predict(table).times_us

    def predict(self, table: Table) -> Prediction:
        space, spec = table.space, table.space.spec
        terms = table.evaluate(*spec.file.cost.terms)
        logs, reorders = np.log(time_from_terms(space, terms)) + self._general_error, terms[-1] != 0
        cells, ways = table.ranks + _ranks(spec).starts, dict[bool, np.ndarray | slice]({False: slice(None)})
        if reorders.any() and has_two_families(spec):
            ways = {True: reorders} if reorders.all() else {False: ~reorders, True: reorders}
        for is_ordered, rows in ways.items():
            # If the kernel has no record with communities, its records without them are used.
            family = _family(spec.name, is_ordered and _family(spec.name, True) in self._support)
            least = (own := logs[rows]).min()
            own = least + _MODELLED_SHARE * (own - least) + self._relative_error(space, family)
            for slowdowns in self._slowdowns(space, family)[cells[rows].T]:
                own += slowdowns
            logs[rows] = own
        return Prediction(np.exp(logs), reorders)

    def _relative_error(self, space: Space, family: str) -> float:
        """How much more the model errs for this family than for the general kernel."""
        errors = sum(weight * (each.error - (each.general or each).error) for weight, each in self._votes[family])
        prior = _PRIOR_WEIGHT * _UNPROVEN * (not space.serves_untuned)
        return (errors + prior) / (self.support(family) + _PRIOR_WEIGHT)

    def _slowdowns(self, space: Space, family: str) -> np.ndarray:
        """Returns, for each cell of `_Ranks`, the slowdown of that value relative to its parameter's best."""
        if family not in self._known_slowdowns:
            ranks, support = _ranks(space.spec), self.support(family)
            defaults, votes = ranks.of(space.default()), self._votes[family]
            parts = np.empty((1 + 2 * len(votes), len(defaults)))
            parts[0] = _OFF_DEFAULT * np.abs(ranks.rank - defaults)
            if votes:
                # A neighbour's value counts both as it is, and as so many steps from the default for its own input.
                curves, shifted = map(np.array, zip(*(each.slowdowns for _, each in votes), strict=True))
                shares = np.array([[weight / support] for weight, _ in votes])
                parts[1::2] = shares * (1 - _RELATIVE_SHARE) * curves.take(ranks.in_curve, axis=1)
                parts[2::2] = shares * _RELATIVE_SHARE * curves[np.arange(len(votes))[:, None], shifted - defaults]
            found = parts.sum(axis=0)
            self._known_slowdowns[family] = found - np.minimum.reduceat(found, ranks.starts)[ranks.axis]
        return self._known_slowdowns[family]

    def likely_values(self, space: Space) -> list[list[int]]:
        """Returns each parameter's few best values.

        A parameter with a `when` also keeps its first value, which is the only legal one while the condition is false.
        """
        ranks, found = _ranks(space.spec), []
        order = np.lexsort((self._slowdowns(space, space.spec.name), ranks.axis))
        by_slowdown = ranks.rank[order].tolist()
        for start, values, parameter in zip(
            ranks.starts.tolist(), ranks.values.values(), space.spec.file.parameters.values(), strict=True
        ):
            best = [values[rank] for rank in by_slowdown[start : start + min(len(values), _LIKELY_VALUES)]]
            best += parameter.values[:1] if parameter.when else []
            found.append([value for value in parameter.values if value in best])
        return found

    def is_competitive(self, space: Space) -> bool:
        """Whether the kernel is a default for this input, or has come near the winner on some neighbour."""
        near = (each.record.time_us <= _COMPETITIVE * each.best_us for _, each in self._votes[space.spec.name])
        return any(near) or space.serves_untuned

    def support(self, kernel: str) -> float:
        """The summed weight of the neighbours that have a record of this kernel."""
        return self._support.get(kernel, 0)

    @property
    def nearby_winners(self) -> list[Record]:
        return [each.subject.records[0] for each in self.neighbours[:_NEARBY]]

    def has_reordered(self, kernel: str) -> bool:
        """Whether a neighbour has a record of this kernel that reorders the rows."""
        return any(each.reorders for _, each in (*self._votes[kernel], *self._votes[_family(kernel, True)]))

    def over_general(self, kernels: Sequence[str], unknown: float, counts: Callable[[Record], bool]) -> float:
        """The time of a composite or the vendor's algorithms over that of the general kernel, among the neighbours.

        `unknown` is the ratio with no record, and `counts` selects the records.
        """
        votes = [(weight, each) for kernel in kernels for weight, each in self._votes[kernel] if counts(each.record)]
        logs = sum(w * math.log(each.record.time_us / (each.general or each).record.time_us) for w, each in votes)
        return math.exp((logs + _PRIOR_WEIGHT * math.log(unknown)) / (sum(w for w, _ in votes) + _PRIOR_WEIGHT))

    @cached_property
    def _general_error(self) -> float:
        votes = [(w, each) for votes in self._votes.values() for w, each in votes if not each.general]
        return sum(w * each.error for w, each in votes) / (sum(w for w, _ in votes) + _PRIOR_WEIGHT)
