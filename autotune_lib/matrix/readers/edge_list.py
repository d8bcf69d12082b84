"""A graph as lines of `source target` or `source target weight`, as SNAP and spreadsheets write them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix.readers.limits import check_sides

_COMMENTS = ("#", "%")
_ROLES = ({"source", "src", "from", "row"}, {"target", "dst", "to", "col", "column"}, {"weight", "value"})
_NOT_WEIGHTS = {"time", "timestamp", "date", "id", "label", "type"}
_TWO_NUMBERS = re.compile(r'[\s"]*\d[\d.e+]*[\s",;]+\d[\d.e+]*([\s",;]|$)')


def _lines(file: IO[bytes]) -> Iterator[str]:
    """From the first that is no comment. A spreadsheet writes an empty row as its separators."""
    lines = (line for line in io.TextIOWrapper(file, "utf-8-sig", "replace") if line.strip(" \t\n,;"))
    return itertools.dropwhile(lambda line: line.lstrip().startswith(_COMMENTS), lines)


def has_an_edge(file: IO[bytes]) -> bool:
    return any(map(_TWO_NUMBERS.match, itertools.islice(_lines(file), 2)))


def _fields(line: str, separator: str | None) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if separator else line.split()


def _columns(names: list[str]) -> list[int]:
    """The places of source, target and any weight, by name or else in that order. One with no name is an index."""
    places = {place: name.strip().lower() for place, name in enumerate(names) if name.strip()}
    known = [next((place for place, name in places.items() if name in role), None) for role in _ROLES]
    if None not in known[:2] and (known[2] is not None or len(places) != 3):
        return [place for place in known if place is not None]
    ends = [place for place in known[:2] if place is not None] if None not in known[:2] else list(places)[:2]
    others = [place for place, name in places.items() if place not in ends and name not in _NOT_WEIGHTS]
    if len(ends) < 2 or len(others) > 1:
        raise ValueError(f"it has {len(places)} columns: it needs 2 or 3, or a header with source, target and weight")
    return ends + others


def _table(lines: Iterable[str], separator: str | None, columns: list[int] | None) -> np.ndarray:
    try:
        return np.loadtxt(lines, comments=_COMMENTS, delimiter=separator, usecols=columns, ndmin=2)
    except ValueError as error:
        raise ValueError(
            f"{str(error).partition(';')[0].rstrip('.')}. Nodes must be numbers, and weights as in 1.5"
        ) from None


def read(file: IO[bytes], most_bytes: int) -> Any:
    """Square, with entry (source, target) for each line."""
    lines = _lines(file)
    first = next(lines, "")
    if "\0" in first:
        raise ValueError("it is not UTF-8 text")
    head = [first, *itertools.islice(lines, 1)]
    separator = next((each for each in ";," if each in first), "\t" if "\t" in first.strip() else None)
    names, is_header = _fields(first, separator), not re.match(r'[\s"]*[-+.\d]', first)
    if not "".join(head[is_header:]).strip():
        raise ValueError("it has no edge")
    columns = _columns(names)
    rows = (line.replace('"', "").rstrip(" \t\n,;") for line in itertools.chain(head[is_header:], lines))
    # Without a header, every line must have as many fields as the first.
    table = _table(rows, separator if is_header or separator != "\t" else None, columns if is_header else None)
    nodes = table[:, :2]
    if not ((nodes >= 0) & (nodes == np.floor(nodes)) & np.isfinite(nodes)).all():
        raise ValueError("its nodes must be whole numbers from 0 on")
    shape = (int(nodes.max()) + 1,) * 2
    check_sides(shape, len(table))
    weights = table[:, 2] if len(columns) > 2 else np.ones(len(table))
    return scipy.sparse.coo_array((weights, tuple(nodes.T.astype("int32"))), shape)
