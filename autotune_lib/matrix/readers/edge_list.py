"""A graph as a table with a line for each edge, as SNAP, KONECT, pandas and spreadsheets write it."""

import codecs
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import scipy.sparse

from autotune_lib.matrix.readers import attributes, edge_columns
from autotune_lib.matrix.readers.blocks import MAX_LINE, Idleness, PastLimit, blocks_of
from autotune_lib.matrix.readers.edge_columns import Columns, Roles, Unclear
from autotune_lib.matrix.readers.edge_layout import EMPTY, KONECT, EdgeLayout, read_layout, without_comments
from autotune_lib.matrix.readers.limits import check_sides
from autotune_lib.matrix.readers.symmetry import mirrored

_REMEDY = (
    "Name the source, the target and any weight, or give their positions from 0: "
    'at.load(path, columns=("u", "v", "w")), '
    "or `{file: PATH, columns: [u, v, w]}` in a campaign"
)


def _text(file: IO[bytes]) -> IO[str]:
    return io.TextIOWrapper(file, "utf-8-sig", "replace")


def _layout(text: IO[str]) -> EdgeLayout:
    return read_layout(iter(partial(text.readline, MAX_LINE), ""))


def is_of_konect(start: bytes) -> bool:
    return bool(KONECT.match(start.removeprefix(codecs.BOM_UTF8).decode(errors="replace")))


def try_start(start: bytes, columns: Columns | None) -> tuple[EdgeLayout | None, list[np.ndarray], Exception | None]:
    """The layout and the columns of a file's first lines as far as they can be read, and what stopped that."""
    layout = None
    try:
        with _text(io.BytesIO(start)) as text:
            table, _ = _edges(text, layout := _layout(text), columns)
    except (ValueError, csv.Error) as fault:
        return layout, [], fault
    return layout, table, None


def read(file: IO[bytes], most_bytes: int, columns: Columns | None = None) -> Any:
    """Reads an edge list as a square matrix, with the entry (source, target) for each line."""
    with _text(file) as text:
        table, is_undirected = _edges(text, layout := _layout(text), columns)
    shape = (int(max(table[0].max(), table[1].max())) + 1,) * 2
    check_sides(shape, len(table[0]))
    weights, ends = table[2] if len(table) > 2 else np.ones(len(table[0])), [each.astype("int32") for each in table[:2]]

    def edges(which: Any) -> Any:
        return scipy.sparse.coo_array((weights[which], (ends[0][which], ends[1][which])), shape)

    if layout.is_undirected() or is_undirected.all():
        graph = mirrored(edges(slice(None)), is_multigraph=layout.is_multigraph)
    else:
        graph = mirrored(edges(is_undirected)) + edges(~is_undirected) if is_undirected.any() else edges(slice(None))
    if layout.konect_weights == "dynamic":  # a weight of -1 takes an edge away again
        graph.sum_duplicates()
        graph.eliminate_zeros()
    return graph


def _edges(text: IO[str], layout: EdgeLayout, columns: Columns | None) -> tuple[list[np.ndarray], np.ndarray]:
    """The checked result of `_table`."""
    try:
        if attributes.has_attributes(layout.first_edge):
            table, is_undirected = _table_of_attributes(text, layout, columns)
        else:
            layout.check_comments(roles := layout.roles(columns))
            table, is_undirected = _table(text, layout, roles)
            if columns is None:
                edge_columns.check_numbers(table, roles, layout.may_have_row_names)
            if columns is None and not (layout.names or layout.konect_weights):
                edge_columns.check_first_line(table)
    except Unclear as reason:
        raise Unclear(f"{reason}. {layout.description}. {_REMEDY}") from None
    for nodes in table[:2]:
        if (wrong := nodes[~((nodes >= 0) & (nodes == np.floor(nodes)) & np.isfinite(nodes))]).size:
            raise ValueError(f"it has the node {wrong[0]:g}, but nodes must be whole numbers from 0 on")
    return table, is_undirected


def _table_of_attributes(
    text: IO[str], layout: EdgeLayout, columns: Columns | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """Like `_table`, for NetworkX's format. The third of `columns` may name any attribute as the weight."""
    columns = (0, 1, "weight") if columns is None else columns
    attribute = None if len(columns) < 3 else columns[2] if isinstance(columns[2], str) else "weight"
    rewrite = partial(attributes.as_three_columns, attribute=attribute)
    plain = dataclasses.replace(
        layout, first_edge=rewrite(layout.first_edge), names=["source", "target", attribute or ""]
    )
    return _table(text, plain, plain.roles(columns), rewrite)


class _OpenQuote(ValueError):
    pass


class _Lines:
    """Iterates over the lines that hold an edge. It tracks the line number, since NumPy never sees skipped lines."""

    def __init__(self, text: IO[str], layout: EdgeLayout, has_comments: bool, rewrite: Callable[[str], str]) -> None:
        self._blocks = itertools.chain([layout.first_edge.rstrip("\n") + "\n"], map(rewrite, blocks_of(text, "\n")))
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
                        raise _OpenQuote
                    yield self.line


def _table(
    text: IO[str], layout: EdgeLayout, roles: Roles, rewrite: Callable[[str], str] = str
) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns that have a role, and which edges a column of types, such as Gephi's, calls undirected."""
    fields, names = layout.fields, [name.lower() for name in layout.names or ()]
    types = names.index("type") if "type" in names and len(names) == len(fields) else None
    is_text = [place == types or not each for place, each in enumerate(fields)]
    kinds = ["f8" if place in roles.places else "O" if is_text[place] else "U1" for place in range(len(fields))]
    # In a first column of labels, a # is text.
    lines = _Lines(text, layout, has_comments=0 in roles.places or not layout.separator, rewrite=rewrite)
    try:
        table = np.loadtxt(lines, ",".join(kinds), None, layout.separator, quotechar='"', ndmin=1)
    except ValueError as error:
        if isinstance(error, (attributes.BadAttributes, PastLimit)):
            raise
        if isinstance(error, _OpenQuote):
            cause = "has a quote that is not closed"
        elif counts := re.match(r"the dtype passed requires (\d+) columns but (\d+)", str(error)):
            cause = f"has {counts[2]} fields, and not {counts[1]}"
        else:
            cause = "needs numbers for its nodes, and weights as in 1.5"
        raise ValueError(f"line {lines.number}, {lines.line[:80]!r}, {cause}") from None
    parts = [table[f"f{place}"] for place in range(len(fields))]
    if not (layout.names or roles.named) and any(
        "".join(parts[place]).strip() for place, each in enumerate(fields) if not each
    ):
        raise Unclear("a column that is empty in its first line is not empty later")
    words = parts[types] if types is not None and types not in roles.places else [""]
    is_undirected = np.array([each.strip().lower() == "undirected" for each in words])
    return [np.ascontiguousarray(parts[place]) for place in roles.places], is_undirected
