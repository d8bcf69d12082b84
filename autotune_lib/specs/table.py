"""Many configurations of one space as the rows of an array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np

from autotune_lib.specs.elementwise import evaluate_each
from autotune_lib.specs.space import Configuration, Space, Values
from autotune_lib.specs.spec import File


@dataclass(frozen=True)
class Table(Generic[File]):
    space: Space[File]
    rows: np.ndarray  # a column for each parameter, in the spec's order

    @staticmethod
    def of(space: Space[Any], configurations: Sequence[Configuration]) -> "Table[Any]":
        names = space.spec.file.parameters
        return Table(
            space, np.array([[c[name] for name in names] for c in configurations], int).reshape(-1, len(names))
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Configuration:
        return dict(zip(self.space.spec.file.parameters, self.rows[index].tolist(), strict=True))

    @cached_property
    def ranks(self) -> np.ndarray:
        """Like `rows`, with each value's place among its parameter's values."""
        parameters = self.space.spec.file.parameters.values()
        return np.transpose(
            [np.searchsorted(sorted(p.values), c) for p, c in zip(parameters, self.rows.T, strict=True)]
        )

    def configurations(self) -> list[Configuration]:
        return [self[index] for index in range(len(self))]

    def evaluate(self, *expressions: str) -> list[np.ndarray]:
        values = _values(self.space, self.rows.T)
        return [evaluate_each(text, values) + np.zeros(len(self)) for text in expressions]

    def where(self, condition: str) -> "Table[File]":
        return Table(self.space, self.rows[self.evaluate(condition)[0] != 0])

    def collapsed(self) -> "Table[File]":
        """The first of each set of configurations that act alike on this input."""
        effects = self.evaluate(*(each.acts_as or name for name, each in self.space.spec.file.parameters.items()))
        order = np.lexsort(effects)
        in_order, is_first = np.array(effects)[:, order], np.ones(len(self), bool)
        is_first[1:] = (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)
        return Table(self.space, self.rows[np.sort(order[is_first])])


def _values(space: Space[Any], columns: Iterable[np.ndarray]) -> Values:
    known: dict[str, Any] = {name: np.float64(value) for name, value in space.facts.items()}
    known |= {name: column.astype(float) for name, column in zip(space.spec.file.parameters, columns, strict=True)}
    return Values(space.spec.file.terms, known, evaluate_each)


def legal(space: Space[File], conditions: Sequence[str] = (), among: Sequence[Sequence[int]] = ()) -> Table[File]:
    """What `space.is_legal` accepts and `conditions` hold for. `among` may narrow each parameter's values."""
    parameters = space.spec.file.parameters
    axes = [np.array(values) for values in among or (parameter.values for parameter in parameters.values())]
    values, allowed = _values(space, np.ix_(*axes)), np.ones(list(map(len, axes)), bool)
    inactive = [f"{name} == {each.values[0]} or ({each.when})" for name, each in parameters.items() if each.when]
    for text in (*conditions, *space.spec.file.restrictions, *inactive):
        allowed &= evaluate_each(text, values) != 0
        if not allowed.any():
            break
    return Table(space, np.stack([axis[at] for axis, at in zip(axes, np.nonzero(allowed), strict=True)], axis=1))


def worth_trying(space: Space[File], among: Sequence[Sequence[int]] = ()) -> Table[File]:
    """The default, which comes first, and the others that are worth trying. None acts like another."""
    others = legal(space, space.spec.file.worth_trying, among)
    if not len(others) and not space.serves_untuned():
        return others
    default = space.default()
    first = Table.of(space, [default] if space.is_legal(default) else [])
    return Table(space, np.concatenate([first.rows, others.rows])).collapsed()
