"""Many configurations of one space as the rows of an array."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np

from autotune_lib.specs.elementwise import evaluate_each
from autotune_lib.specs.expressions import names_in, number_of
from autotune_lib.specs.model import SpecFile
from autotune_lib.specs.space import Configuration, Space, Values
from autotune_lib.specs.spec import File

MAX_CONFIGURATIONS = 500_000
_MAX_EXAMINED, _AT_ONCE = 200_000_000, 2**20  # combinations


@dataclass(frozen=True)
class Table(Generic[File]):
    space: Space[File]
    rows: np.ndarray  # a column for each parameter, in the spec's order, with the numbers that stand for its values

    @staticmethod
    def of(space: Space[Any], configurations: Sequence[Configuration]) -> "Table[Any]":
        names = space.spec.file.parameters
        return Table(
            space, np.array([[number_of(c[n]) for n in names] for c in configurations]).reshape(-1, len(names))
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Configuration:
        pairs = zip(self.space.spec.file.parameters.items(), self.rows[index].tolist(), strict=True)
        return {name: parameter.by_number[number] for (name, parameter), number in pairs}

    @cached_property
    def ranks(self) -> np.ndarray:
        """Like `rows`, with each value's place among its parameter's values."""
        parameters = self.space.spec.file.parameters.values()
        return np.transpose(
            [np.searchsorted(sorted(p.by_number), c) for p, c in zip(parameters, self.rows.T, strict=True)]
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
        spec = self.space.spec
        effects = self.evaluate(
            *("0" if name in spec.idle else each.acts_as or name for name, each in spec.file.parameters.items())
        )
        order = np.lexsort(effects)
        in_order, is_first = np.array(effects)[:, order], np.ones(len(self), bool)
        is_first[1:] = (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)
        return Table(self.space, self.rows[np.sort(order[is_first])])


def _values(space: Space[Any], columns: Iterable[np.ndarray]) -> Values:
    """`columns` may be only the first ones."""
    known: dict[str, Any] = {name: np.float64(value) for name, value in space.variables.items()}
    known |= {name: column.astype(float) for name, column in zip(space.spec.file.parameters, columns, strict=False)}
    return Values(space.spec.file.terms, known, evaluate_each)


def legal(space: Space[File], conditions: Sequence[str] = (), among: Sequence[Sequence[int]] = ()) -> Table[File]:
    """What `space.is_legal` accepts and `conditions` hold for. `among` may narrow each parameter's values."""
    file = space.spec.file
    axes = [np.array(values) for values in among or (list(each.by_number) for each in file.parameters.values())]
    inactive = [
        f"{name} == {number_of(each.values[0])} or ({each.when})" for name, each in file.parameters.items() if each.when
    ]
    parts, kept, examined = [np.empty((0, len(axes)), int)], 0, 0
    for rows, cells in _extended(space, np.empty((1, 0), int), axes, [*conditions, *file.restrictions, *inactive]):
        parts += [rows] * (len(rows) > 0)
        if (kept := kept + len(rows)) > MAX_CONFIGURATIONS:
            raise ValueError(
                f"{space.spec.path}: the restrictions leave over the limit of {MAX_CONFIGURATIONS:,} configurations"
            )
        if (examined := examined + cells) > _MAX_EXAMINED:
            raise ValueError(
                f"{space.spec.path}: the restrictions would have to be tested on more than the limit of "
                f"{_MAX_EXAMINED:,} combinations: list the parameters that they name first"
            )
    return Table(space, np.concatenate(parts))


def _extended(
    space: Space[Any], rows: np.ndarray, axes: Sequence[np.ndarray], tests: Sequence[str]
) -> Iterator[tuple[np.ndarray, int]]:
    """The whole rows that begin with these and pass, in batches, each with the combinations that were examined.

    It adds as many parameters as one array holds, and applies each test as soon as all that it names is there.
    """
    count = len(axes)
    while count > 1 and len(rows) * math.prod(map(len, axes[:count])) > _AT_ONCE:
        count -= 1
    file, now, rest = space.spec.file, axes[:count], axes[count:]
    missing = list(file.parameters)[rows.shape[1] + count :]
    later = [text for text in tests if not file.behind(names_in(text)).isdisjoint(missing)] if rest else []
    starts, *added = np.ix_(np.arange(len(rows)), *now)
    values = _values(space, [*(column[starts] for column in rows.T), *added])
    allowed = np.ones([len(rows), *map(len, now)], bool)
    for text in tests:
        if text not in later and allowed.any():
            allowed &= evaluate_each(text, values) != 0
    start, *places = np.nonzero(allowed)
    longer = np.column_stack([rows[start], *(axis[at] for axis, at in zip(now, places, strict=True))])
    yield longer[:0] if rest else longer, allowed.size
    if rest:
        batch = _AT_ONCE // len(rest[0])
        for first in range(0, len(longer), batch):
            yield from _extended(space, longer[first : first + batch], rest, later)


def starting_point(space: Space[Any]) -> Configuration | None:
    """The default, or if the restrictions rule that out, the legal configuration that is nearest to it."""
    if space.is_legal(default := space.default()):
        return default
    table = legal(space)
    return (
        table[int(np.abs(table.ranks - Table.of(space, [default]).ranks).sum(axis=1).argmin())] if len(table) else None
    )


def worth_trying(space: Space[File], among: Sequence[Sequence[int]] = ()) -> Table[File]:
    """The default, which comes first, and the others that are worth trying. None acts like another."""
    others = legal(space, space.spec.file.worth_trying, among)
    if not len(others) and not space.serves_untuned():
        return others
    default = space.default() if isinstance(space.spec.file, SpecFile) else starting_point(space)
    first = Table.of(space, [default] if default and space.is_legal(default) else [])
    return Table(space, np.concatenate([first.rows, others.rows])).collapsed()
