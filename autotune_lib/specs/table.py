"""Lists and filters the configurations of a space with NumPy, as the rows of an array."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Generic

import numpy as np

from autotune_lib.specs.expressions import Columns, number_of
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.sparse_file import SparseFile
from autotune_lib.specs.spec import File, Spec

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
        pairs = zip(_layout(self.space.spec).rising, self.rows.T, strict=True)
        return np.array([rising.searchsorted(column) for rising, column in pairs]).T

    def configurations(self) -> list[Configuration]:
        return [self[index] for index in range(len(self))]

    def evaluate(self, *expressions: str) -> np.ndarray:
        """A row for each expression, with its value for each configuration."""
        columns, found = _columns(self.space, self.rows.T.astype(float)), np.empty((len(expressions), len(self)))
        with np.errstate(all="ignore"):
            for place, text in enumerate(expressions):
                found[place] = columns.number(text)
        return found

    def where(self, condition: str) -> "Table[File]":
        return Table(self.space, self.rows[self.evaluate(condition)[0] != 0])

    def collapsed(self) -> "Table[File]":
        """Keeps the first of any configurations that run the same on this input, by `acts_as` and idle parameters."""
        effects = self.evaluate(*_layout(self.space.spec).effects)
        order = np.lexsort(effects)
        in_order, is_first = effects.take(order, axis=1), np.ones(len(self), bool)
        is_first[order[1:]] = (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)
        return Table(self.space, self.rows[is_first])


class _Layout:
    """What the tables of one spec have in common, whatever the input."""

    def __init__(self, spec: Spec[Any]) -> None:
        file, parameters = spec.file, spec.file.parameters
        self.rising = [np.array(each.rising) for each in parameters.values()]
        self.effects = ["0" if name in spec.idle else each.acts_as or name for name, each in parameters.items()]
        tests = [*file.worth_trying, *file.conditions]
        self.tests_of_input = [text for text in tests if file.dependencies(text).isdisjoint(parameters)]
        texts = [*tests, *self.effects, *(file.cost.terms if isinstance(file, SparseFile) else ())]
        self.scalars = frozenset(n for n in file.dependencies(*texts) if file.dependencies(n).isdisjoint(parameters))


_layout = lru_cache(maxsize=256)(_Layout)


def _columns(space: Space[Any], columns: Iterable[np.ndarray]) -> Columns:
    """`columns` has the values of the first parameters, or of all, as floats."""
    found = Columns(space.spec.file.terms, space.numbers, _layout(space.spec).scalars)
    found.update(zip(space.spec.file.parameters, columns, strict=False))
    return found


def legal(space: Space[File], conditions: Sequence[str] = (), among: Sequence[Sequence[float]] = ()) -> Table[File]:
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
    shape = (len(rows), *map(len, now))
    # Each parameter lies along an axis of its own, so a test costs only as much as the parameters that it names.
    given = rows.T.astype(float).reshape(rows.shape[1], len(rows), *[1] * count)
    added = (
        axis.astype(float).reshape(-1, *[1] * after) for after, axis in zip(range(count - 1, -1, -1), now, strict=True)
    )
    columns, allowed = _columns(space, [*given, *added]), np.ones(shape, bool)
    with np.errstate(all="ignore"):
        for text in tests:
            if text not in later and (passes := columns.truth(text)) is not np.True_:
                allowed &= passes
    start, *places = np.unravel_index(allowed.ravel().nonzero()[0], shape)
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


def is_ruled_out(space: Space[Any]) -> bool:
    """Whether the input alone shows that `worth_trying` would be empty."""
    if not (tests := _layout(space.spec).tests_of_input) or space.serves_untuned:
        return False
    with np.errstate(all="ignore"):
        return not all(map(_columns(space, ()).truth, tests))


def around(space: Space[Any], configuration: Configuration, names: Sequence[str]) -> Table[Any]:
    """The configuration, and then those worth trying that differ from it only in these parameters."""
    file = space.spec.file
    among = [
        list(each.by_number) if name in names else [number_of(configuration[name])]
        for name, each in file.parameters.items()
    ]
    others = legal(space, [each for each in file.worth_trying if file.dependencies(each) & {*names}], among)
    return Table(space, np.concatenate([Table.of(space, [configuration]).rows, others.rows])).collapsed()


def worth_trying(space: Space[File], among: Sequence[Sequence[int]] = ()) -> Table[File]:
    """The configurations to tune: the default first, then those that meet the spec's `worth_trying`, collapsed."""
    others = legal(space, space.spec.file.worth_trying, among)
    if not len(others) and not space.serves_untuned:
        return others
    default = space.default() if isinstance(space.spec.file, SparseFile) else starting_point(space)
    first = Table.of(space, [default] if default and space.is_legal(default) else [])
    return Table(space, np.concatenate([first.rows, others.rows])).collapsed()
