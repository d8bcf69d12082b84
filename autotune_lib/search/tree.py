"""A search space as a tree: kernel families, then settings of their switches, then leaves of numeric points."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from autotune_lib.specs.table import Table

Point = tuple[str, Mapping[str, Any]]  # a family's name and a configuration
Model = Callable[["Family"], np.ndarray]  # the predicted time of each configuration, in any unit


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    configurations: Sequence[Mapping[str, Any]]  # not empty, and all with the same parameters
    nominal: Collection[str] = ()  # the parameters whose values have no order

    @cached_property
    def axes(self) -> dict[str, np.ndarray]:
        """For each parameter that varies, the rank of every configuration's value."""
        columns = {name: [each[name] for each in self.configurations] for name in self.configurations[0]}
        ranks = {
            name: np.unique(list(map(str, column)) if name in self.nominal else column, return_inverse=True)[1]
            for name, column in columns.items()
        }
        return {name: rank for name, rank in ranks.items() if rank.any()}

    @cached_property
    def odd_values(self) -> np.ndarray:
        """For each configuration, how many of its numeric parameters that vary are no power of two."""
        numeric = [name for name in self.axes if name not in self.nominal]
        values = np.array([[each[name] for each in self.configurations] for name in numeric], float)
        return ((values > 0) & (np.frexp(values)[0] != 0.5)).reshape(-1, len(self.configurations)).sum(axis=0)

    @cached_property
    def leaves(self) -> np.ndarray:
        """A number for each configuration, equal for those with the same switches."""
        switches = [rank for name, rank in self.axes.items() if name in self.nominal]
        return np.unique([np.zeros(len(self.configurations), int), *switches], axis=1, return_inverse=True)[1].ravel()


def guess_family(name: str, configurations: Sequence[Mapping[str, Any]]) -> Family:
    """The family of a space with no spec. A parameter is nominal if it holds anything but numbers, or only 0 and 1."""
    values = {parameter: [each[parameter] for each in configurations] for parameter in configurations[0]}
    nominal = [p for p, v in values.items() if not all(isinstance(x, int | float) for x in v) or set(v) <= {0, 1}]
    return Family(name, configurations, nominal)


class Tree:
    """Numbers the configurations of all families from 0."""

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = families
        sizes = [len(family.configurations) for family in families]
        self.starts = np.cumsum([0, *sizes])
        self.family_of = np.repeat(np.arange(len(families)), sizes)
        self.points: list[Point] = [(family.name, each) for family in families for each in family.configurations]

    def __len__(self) -> int:
        return len(self.points)

    def span(self, family: int) -> slice:
        return slice(self.starts[family], self.starts[family + 1])

    def find(self, name: str, configuration: Mapping[str, Any]) -> int | None:
        return self._numbers.get(_key(name, configuration))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {_key(*point): number for number, point in enumerate(self.points)}


def _key(name: str, configuration: Mapping[str, Any]) -> str:
    return repr((name, sorted(configuration.items())))


def tree_of(tables: Iterable[Table]) -> Tree:
    """The tree that has a family for each spec's table, unless that is empty."""
    return Tree([_family(table) for table in tables if len(table)])


def _family(table: Table) -> Family:
    parameters = table.space.spec.file.parameters
    nominal = [name for name, parameter in parameters.items() if parameter.is_nominal]
    return Family(table.space.spec.name, table.configurations(), nominal)


def model_of(tables: Iterable[Table], times_us: Callable[[Table], np.ndarray]) -> Model:
    predicted = {table.space.spec.name: times_us(table) for table in tables if len(table)}
    return lambda family: predicted[family.name]
