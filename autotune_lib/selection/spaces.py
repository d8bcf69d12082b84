"""Specs' tables as the families of a search, with a prediction as its model."""

from collections.abc import Callable, Iterable

import numpy as np

from autotune_lib.search.hierarchical import Model
from autotune_lib.search.tree import Family, Tree
from autotune_lib.specs.table import Table


def tree_of(tables: Iterable[Table]) -> Tree:
    return Tree([_family(table) for table in tables if len(table)])


def _family(table: Table) -> Family:
    parameters = table.space.spec.file.parameters
    nominal = [name for name, parameter in parameters.items() if parameter.is_nominal]
    return Family(table.space.spec.name, table.configurations(), nominal)


def model_of(tables: Iterable[Table], times_us: Callable[[Table], np.ndarray]) -> Model:
    predicted = {table.space.spec.name: times_us(table) for table in tables if len(table)}
    return lambda family: predicted[family.name]
