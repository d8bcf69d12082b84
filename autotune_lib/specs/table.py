"""Lists and filters the configurations of a space with NumPy, as the rows of an array."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np

from autotune_lib.specs.expressions import evaluate_each, number_of
from autotune_lib.specs.model import SparseFile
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
        """Keeps the first of any configurations that run the same on this input, by `acts_as` and idle parameters."""
        spec = self.space.spec
        effects = self.evaluate(
            *("0" if name in spec.idle else each.acts_as or name for name, each in spec.file.parameters.items())
        )
        order = np.lexsort(effects)
        in_order, is_first = np.array(effects)[:, order], np.ones(len(self), bool)
        is_first[1:] = (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)
        return Table(self.space, self.rows[np.sort(order[is_first])])


def _values(space: Space[Any], columns: Iterable[np.ndarray]) -> Values:
    """The names for `evaluate_each`. `columns` has the values of the first parameters, or of all."""
    known: dict[str, Any] = {name: np.float64(value) for name, value in space.variables.items()}
    known |= {name: column.astype(float) for name, column in zip(space.spec.file.parameters, columns, strict=False)}
    return Values(space.spec.file.terms, known, evaluate_each)


def legal(space: Space[File], conditions: Sequence[str] = (), among: Sequence[Sequence[int]] = ()) -> Table[File]:
    """The legal configurations that also meet `conditions`. `among` may list fewer values for each parameter."""
    file = space.spec.file
    axes = [np.array(values) for values in among or (list(each.by_number) for each in file.parameters.values())]
    parts, kept, examined = [np.empty((0, len(axes)), int)], 0, 0
    for rows, cells in _extended(space, np.empty((1, 0), int), axes, [*conditions, *file.conditions]):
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
    """Completes partial `rows` with the values in `axes`. Yields batches that pass, each with the number examined.

    It adds as many parameters at once as fit in one array, and applies each test as soon as its parameters are there.
    """
    count = len(axes)
    while count > 1 and len(rows) * math.prod(map(len, axes[:count])) > _AT_ONCE:
        count -= 1
    file, now, rest = space.spec.file, axes[:count], axes[count:]
    missing = list(file.parameters)[rows.shape[1] + count :]
    later = [text for text in tests if not file.dependencies(text).isdisjoint(missing)] if rest else []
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
    """The configurations to tune: the default first, then those that meet the spec's `worth_trying`, collapsed."""
    others = legal(space, space.spec.file.worth_trying, among)
    if not len(others) and not space.serves_untuned():
        return others
    default = space.default() if isinstance(space.spec.file, SparseFile) else starting_point(space)
    first = Table.of(space, [default] if default and space.is_legal(default) else [])
    return Table(space, np.concatenate([first.rows, others.rows])).collapsed()
