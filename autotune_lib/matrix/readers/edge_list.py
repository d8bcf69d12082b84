"""A graph as a table with a line for each edge, as SNAP, KONECT, pandas and spreadsheets write it."""

import io
import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix.readers import edge_columns
from autotune_lib.matrix.readers.blocks import MAX_LINE, Idleness, blocks_of
from autotune_lib.matrix.readers.edge_columns import Columns, Roles, Unclear
from autotune_lib.matrix.readers.edge_layout import EMPTY, Layout, read_layout, without_comments
from autotune_lib.matrix.readers.limits import check_sides
from autotune_lib.matrix.readers.symmetry import mirrored

_REMEDY = (
    "Name the source, the target and any weight, or give their positions from 0: "
    'at.load(path, columns=("u", "v", "w")), '
    "or `{file: PATH, columns: [u, v, w]}` in a campaign"
)


def _text(file: IO[bytes]) -> IO[str]:
    return io.TextIOWrapper(file, "utf-8-sig", "replace")


def _layout(text: IO[str]) -> Layout:
    return read_layout(iter(partial(text.readline, MAX_LINE), ""))


def has_an_edge(file: IO[bytes]) -> bool:
    """Whether it begins with a table of numbers, as notes do not."""
    try:
        with _text(file) as text:
            layout = _layout(text)
    except ValueError:
        return False
    return bool(layout.names and layout.separator) or bool(
        re.match(r'[\s",;]*\d[\d.e+]*[\s",;|]+\d', layout.first_edge)
    )


def read(file: IO[bytes], most_bytes: int, columns: Columns | None = None) -> Any:
    """Square, with entry (source, target) for each line."""
    with _text(file) as text:
        return _graph(text, columns)


def _graph(text: IO[str], columns: Columns | None) -> Any:
    layout = _layout(text)
    try:
        layout.check_comments(roles := layout.roles(columns))
        table, is_undirected = _table(text, layout, roles)
        if columns is None:
            edge_columns.check_numbers(table, roles, layout.may_have_row_names)
        if columns is None and not layout.names:
            edge_columns.check_first_line(table)
    except Unclear as reason:
        raise ValueError(f"{reason}. {layout.description}. {_REMEDY}") from None
    for nodes in table[:2]:
        if (wrong := nodes[~((nodes >= 0) & (nodes == np.floor(nodes)) & np.isfinite(nodes))]).size:
            raise ValueError(f"it has the node {wrong[0]:g}, but nodes must be whole numbers from 0 on")
    shape = (int(max(table[0].max(), table[1].max())) + 1,) * 2
    check_sides(shape, len(table[0]))
    weights, ends = table[2] if len(table) > 2 else np.ones(len(table[0])), [each.astype("int32") for each in table[:2]]

    def edges(which: Any) -> Any:
        return scipy.sparse.coo_array((weights[which], (ends[0][which], ends[1][which])), shape)

    if layout.is_undirected() or is_undirected.all():
        return mirrored(edges(slice(None)))
    return mirrored(edges(is_undirected)) + edges(~is_undirected) if is_undirected.any() else edges(slice(None))


class _Lines:
    """Those with an edge. It knows which one it gave last, as NumPy counts only those."""

    def __init__(self, text: IO[str], layout: Layout, has_comments: bool) -> None:
        self._blocks = itertools.chain([layout.first_edge.rstrip("\n") + "\n"], blocks_of(text, "\n"))
        self._has_comments, self.number, self.line = has_comments, layout.first_line - 1, ""

    def __iter__(self) -> Iterator[str]:
        idleness = Idleness()
        for block in self._blocks:
            plain = without_comments(block) if self._has_comments and ("#" in block or "%" in block) else block
            idleness.note(len(block), has_data := bool(plain.strip(EMPTY)))
            if not has_data:
                self.number += plain.count("\n")
                continue
            plain = re.sub(r'(?<=[,;|]) +"', '"', plain) if ' "' in plain else plain
            for self.line in plain.split("\n")[:-1]:
                self.number += 1
                if self.line.strip(EMPTY):
                    if self.line.count('"') % 2:  # the reader would take the lines that follow for part of its field
                        raise ValueError("a quote is not closed")
                    yield self.line


def _table(text: IO[str], layout: Layout, roles: Roles) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns that have a role, and which edges a column of types, such as Gephi's, calls undirected."""
    fields, names = layout.fields, [name.lower() for name in layout.names or ()]
    types = names.index("type") if "type" in names and len(names) == len(fields) else None
    is_text = [place == types or not each for place, each in enumerate(fields)]
    kinds = ["f8" if place in roles.places else "O" if is_text[place] else "U1" for place in range(len(fields))]
    # In a first column of labels, a # is text.
    lines = _Lines(text, layout, has_comments=0 in roles.places or not layout.separator)
    try:
        table = np.loadtxt(lines, ",".join(kinds), None, layout.separator, quotechar='"', ndmin=1)
    except ValueError as error:
        if "limit" in str(error):
            raise
        counts = re.search(r"requires (\d+) columns but (\d+)", str(error))
        cause = (
            f"has {counts[2]} fields, and not {counts[1]}"
            if counts
            else "needs numbers for its nodes, and weights as in 1.5"
        )
        cause = "has a quote that is not closed" if "quote" in str(error) else cause
        raise ValueError(f"line {lines.number}, {lines.line[:80]!r}, {cause}") from None
    parts = [table[f"f{place}"] for place in range(len(fields))]
    if not (layout.names or roles.named) and any(
        "".join(parts[place]).strip() for place, each in enumerate(fields) if not each
    ):
        raise Unclear("a column that is empty in its first line is not empty later")
    words = parts[types] if types is not None and types not in roles.places else [""]
    is_undirected = np.array([each.strip().lower() == "undirected" for each in words])
    return [np.ascontiguousarray(parts[place]) for place in roles.places], is_undirected
