"""Predicts the time of any configuration: the cost model, corrected by how it erred on the nearest records."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from autotune_lib.database.nearest import Neighbour, Subject
from autotune_lib.database.records import Record
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.features import FEATURE_NAMES
from autotune_lib.selection.cost_model import modelled_us, one_modelled_us
from autotune_lib.selection.reordering import reorders, uses_communities
from autotune_lib.specs.hashes import OWN
from autotune_lib.specs.registry import catalogue, spec_named
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.spec_variables import L2_BYTES
from autotune_lib.specs.table import Table

_VOTERS = 6  # for each kernel
_FALL_OFF, _LEAST_WEIGHT = 1.8, 0.002  # of a neighbour's weight with its distance
# All of these are logarithms of a slowdown.
_OFF_DEFAULT, _UNTRIED_STEP, _WORST_SLOWDOWN, _UNPROVEN = 0.005, 0.015, 0.5, 0.1
_DOUBT = 0.05  # the weight of having no evidence, where the nearest neighbour has 1
_RELATIVE_SHARE = 0.4
_MODELLED_SHARE = 0.5  # of the model's differences within a family, which the records' slowdowns also hold
_LIKELY_VALUES, _IN_THE_RUNNING = 3, 1.15  # for a shortlist


@dataclass(frozen=True)
class _Lesson:
    """What one record says about its kernel. Values are counted by their rank in the spec."""

    error: float  # the logarithm of its time over the model's
    defaults: list[int]
    slowdowns: list[np.ndarray]  # for each parameter and rank, with as many ranks again on either side


def _ranks(spec: Spec, configuration: dict[str, int]) -> list[int]:
    return [sorted(each.values).index(configuration[name]) for name, each in spec.file.parameters.items()]


def _lesson(record: Record, spec: Spec, gpu: Gpu) -> _Lesson:
    variables = record.case.variables(dict.fromkeys(FEATURE_NAMES, 1.0) | record.features, gpu) | record.features
    variables[L2_BYTES] = record.features.get(L2_BYTES, 0)  # that of the GPU which it was measured on
    space, slowdowns = Space(spec, record.dtype, variables), []
    for name, parameter in spec.file.parameters.items():
        values, known = sorted(parameter.values), record.slowdowns.get(name, {}) | {record.parameters[name]: 1.0}
        tried = [rank for rank, value in enumerate(values) if value in known]
        logs = [min(_WORST_SLOWDOWN, math.log(known[values[rank]])) for rank in tried]
        # Beyond the values that were tried, the slowdown grows a little with each step.
        far = 2 * len(values)
        edges = [logs[0] + far * _UNTRIED_STEP, *logs, logs[-1] + far * _UNTRIED_STEP]
        slowdowns.append(np.interp(range(-len(values), far), [tried[0] - far, *tried, tried[-1] + far], edges))
    error = math.log(record.time_us / one_modelled_us(space, record.parameters))
    return _Lesson(error, _ranks(spec, space.default()), slowdowns)


@dataclass(frozen=True, eq=False)
class _Evidence:
    """A record that can be used, with that of the operation's most general kernel on the same subject."""

    record: Record
    general: "_Evidence | None"
    gpu: Gpu
    best_us: float  # of any kernel on that subject

    @cached_property
    def family(self) -> str:
        return _family_of(self.record)

    @cached_property
    def lesson(self) -> _Lesson:
        return _lesson(self.record, catalogue()[self.record.kernel], self.gpu)


def has_two_families(spec: Spec) -> bool:
    """Whether it runs with and without communities. What is best differs, so each way has its own records."""
    return uses_communities(spec) and spec.file.cost.reorders != "1"


def _family(kernel: str, is_ordered: bool) -> str:
    return f"{kernel} by communities" if is_ordered else kernel


def _family_of(record: Record) -> str:
    spec = spec_named(record.kernel)
    return _family(record.kernel, bool(spec and has_two_families(spec) and reorders(record.candidate)))


@lru_cache(maxsize=1024)
def _evidence(subject: Subject, gpu: Gpu) -> list[_Evidence]:
    specs = catalogue()
    shipped = (record for record in reversed(subject.records) if record.time_us > 0 and OWN not in record.source_hash)
    listed = (r for r in shipped if r.kernel not in specs or specs[r.kernel].file.lists(r.parameters))
    usable = list({_family_of(record): record for record in listed}.values())
    ours = [record for record in usable if record.kernel in specs]
    if not ours:
        return []
    best_us = min(record.time_us for record in ours)
    general = _Evidence(
        max(ours, key=lambda r: (specs[r.kernel].generality, _family_of(r) == r.kernel)), None, gpu, best_us
    )
    return [general, *(_Evidence(record, general, gpu, best_us) for record in usable if record is not general.record)]


class Predictor:
    def __init__(self, gpu: Gpu, neighbours: Sequence[Neighbour]) -> None:
        """For one problem, whose `neighbours` are nearest first."""
        self._known_slowdowns: dict[str, list[np.ndarray]] = {}
        self.neighbours = neighbours
        self._votes: dict[str, list[tuple[float, _Evidence]]] = defaultdict(list)
        for neighbour in neighbours:
            weight = math.exp(-_FALL_OFF * (neighbour.distance - neighbours[0].distance))
            for evidence in _evidence(neighbour.subject, gpu):
                votes = self._votes[evidence.family]
                if len(votes) < _VOTERS and weight > _LEAST_WEIGHT:
                    votes.append((weight, evidence))

    def times_us(self, table: Table) -> np.ndarray:
        spec, logs = table.space.spec, np.log(modelled_us(table)) + self._general_error
        is_ordered = table.evaluate(spec.file.cost.reorders if has_two_families(spec) else "0")[0] != 0
        for way in np.unique(is_ordered).tolist():
            rows, family = is_ordered == way, self._teacher(spec, way)
            least = logs[rows].min()
            logs[rows] = least + _MODELLED_SHARE * (logs[rows] - least) + self._level(table.space, family)
            for axis, by_rank in enumerate(self._slowdowns(table.space, family)):
                logs[rows] += by_rank[table.ranks[rows, axis]]
        return np.exp(logs)

    def _teacher(self, spec: Spec, is_ordered: bool) -> str:
        """The family whose records are followed."""
        return family if self._votes[family := _family(spec.name, is_ordered)] else spec.name

    def _level(self, space: Space, family: str) -> float:
        """How much more the model errs for it than for the general kernel."""
        errors = (w * (each.lesson.error - (each.general or each).lesson.error) for w, each in self._votes[family])
        return (sum(errors) + _DOUBT * _UNPROVEN * (not space.serves_untuned())) / (self.support(family) + _DOUBT)

    def _slowdowns(self, space: Space, name: str) -> list[np.ndarray]:
        """For each parameter, the logarithm of what each rank costs beside the best, in a family."""
        if name in self._known_slowdowns:
            return self._known_slowdowns[name]
        lessons = [(weight / self.support(name), each.lesson) for weight, each in self._votes[name]]
        defaults, found = _ranks(space.spec, space.default()), []
        for axis, parameter in enumerate(space.spec.file.parameters.values()):
            count, default = len(parameter.values), defaults[axis]
            by_rank = _OFF_DEFAULT * np.abs(np.arange(count) - default)
            for weight, lesson in lessons:
                # A neighbour's value counts both as it is, and as so many steps from the default for its own input.
                slowdowns, shifted = lesson.slowdowns[axis], count + lesson.defaults[axis] - default
                by_rank += weight * (1 - _RELATIVE_SHARE) * slowdowns[count : 2 * count]
                by_rank += weight * _RELATIVE_SHARE * slowdowns[shifted : shifted + count]
            found.append(by_rank - by_rank.min())
        return self._known_slowdowns.setdefault(name, found)

    def likely_values(self, space: Space) -> list[list[int]]:
        """Each parameter's few best, and its first if that is the only one that counts while it has no effect."""
        found, slowdowns = [], self._slowdowns(space, space.spec.name)
        for parameter, by_rank in zip(space.spec.file.parameters.values(), slowdowns, strict=True):
            best = {sorted(parameter.values)[rank] for rank in by_rank.argsort(kind="stable")[:_LIKELY_VALUES]}
            found.append([v for v in parameter.values if v in best or (parameter.when and v == parameter.values[0])])
        return found

    def is_in_the_running(self, space: Space) -> bool:
        """Whether it is a default here, or has come near the winner on some neighbour."""
        near = (each.record.time_us <= _IN_THE_RUNNING * each.best_us for _, each in self._votes[space.spec.name])
        return any(near) or space.serves_untuned()

    def support(self, kernel: str) -> float:
        """How many of the neighbours, by weight, have a record of this kernel."""
        return sum(weight for weight, _ in self._votes[kernel])

    def has_reordered(self, kernel: str) -> bool:
        """Whether that was its best on some neighbour."""
        votes = (*self._votes[kernel], *self._votes[_family(kernel, True)])
        return any(reorders(each.record.candidate) for _, each in votes)

    def over_general(self, kernel: str, unknown: float, counts: Callable[[Record], bool] = lambda _: True) -> float:
        """The time of a composite or a vendor's algorithm over that of the general kernel, among the neighbours."""
        votes = [(weight, each) for weight, each in self._votes[kernel] if counts(each.record)]
        logs = sum(w * math.log(each.record.time_us / (each.general or each).record.time_us) for w, each in votes)
        return math.exp((logs + _DOUBT * math.log(unknown)) / (sum(weight for weight, _ in votes) + _DOUBT))

    @cached_property
    def _general_error(self) -> float:
        votes = [(w, each) for votes in self._votes.values() for w, each in votes if not each.general]
        return sum(w * each.lesson.error for w, each in votes) / (sum(w for w, _ in votes) + _DOUBT)
