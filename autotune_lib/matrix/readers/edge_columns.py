"""Which columns of a table are an edge's source, target and weight. Where that is not plain, nothing is guessed."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Columns = Sequence[str | int]

# Names for a source and for its target. An earlier pair comes first, so `row` beside source and target is an index.
_ENDS = (
    ({"source", "src", "from", "origin"}, {"target", "dst", "to", "dest", "destination", "tgt"}),
    ({"row"}, {"col", "column"}),
    ({"u"}, {"v"}),
    ({"i"}, {"j"}),
    ({"1"}, {"2"}),
)
_END_WORDS = {word for pair in _ENDS for words in pair for word in words}
_OF_A_NODE = {"node", "vertex", "id", "index", "idx"}
_WEIGHTS = {"weight", "weights", "value", "values", "val", "w", "wt"}
_NUMBERING = {"index", "idx", "id", "key", "no", "nr", "row", "line", "edge", "eid", "rowid", "unnamed"}
_TIMES = {"time", "timestamp", "timestamps", "timeset", "ts", "t", "unixts", "date", "datetime", "year"}
# These may say when an edge was seen, or how long it takes.
_UNITS = {"second", "minute", "hour", "day", "week", "month", "quarter", "epoch", "step", "timestep", "frame", "period"}
_MAYBE_TIMES = {*_UNITS, *(f"{unit}s" for unit in _UNITS), "at", "when", "created", "updated", "snapshot", "round"}
_COUNTS = {"nodes", "vertices", "edges", "nnz", "entries"}
_TAGS = {"label", "type", "name", "class", "category", "relation"}
_NO_WEIGHTS = _NUMBERING | _TIMES | _TAGS
# Header words that count as nodes when a folder is searched, and words that tell the two ends of an edge apart.
_NODE_WORDS = {
    *("id", "node", "vertex", "user", "item", "sender", "receiver", "follower", "followee", "citing", "cited"),
    *("parent", "child", "head", "tail", "page", "link", "author", "paper", "movie", "product", "customer"),
}
_SIDES = {"a", "b", "0", "1", "2", "start", "end", "first", "second", "left", "right", "in", "out"} | _END_WORDS
_LEAST_UNIX_TIME = 10**8
_LEAST_COUNTED_ROWS = 5


class Unclear(ValueError):
    """The file does not make its columns plain."""


class Roles(NamedTuple):
    places: tuple[int, ...]  # of the source, the target and any weight
    named: int = 0  # how many of `places`, from the first on, are identified by more than their position


def words_of(name: str) -> set[str]:
    """The lower-case words of a name such as `FromNodeId`, `node_1` or `Unnamed: 0`."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)}


def _is_one_of(name: str, meanings: set[str], fillers: set[str]) -> bool:
    words = words_of(name) - fillers
    return name.strip().lower() in meanings or (len(words) == 1 and words <= meanings)


def _is_weight(name: str) -> bool:
    return _is_one_of(name, _WEIGHTS, {"edge"})


def _is_bystander(name: str) -> bool:
    """Whether the column's name clearly denotes an index, an id, a time or a tag."""
    words = words_of(name)
    return words <= _NO_WEIGHTS or "unnamed" in words or name.strip().lower() in _NO_WEIGHTS


def _is_an_end(name: str) -> bool:
    return _is_one_of(name, _END_WORDS, _OF_A_NODE)


def known_names(names: Sequence[str]) -> list[str]:
    return [name for name in names if words_of(name) and (_is_an_end(name) or _is_weight(name) or _is_bystander(name))]


def names_both_ends(names: Sequence[str]) -> bool:
    try:
        return bool(_named_ends(names))
    except Unclear:
        return True


def may_name_nodes(names: Sequence[str]) -> bool:
    """Whether a header may name two nodes, as `user,item` and `gene_a,gene_b` do, but not a log's `epoch,errors`."""
    ends = [words for words in map(words_of, names) if words and "unnamed" not in words][:2]
    return len(ends) == 2 and (all(words & _NODE_WORDS for words in ends) or ends[0] ^ ends[1] <= _SIDES)


def chosen(columns: Columns, names: Sequence[str] | None, count: int) -> Roles:
    """The roles of the columns that the caller has chosen, by name or by position."""
    if isinstance(columns, str) or len(columns) not in (2, 3):
        raise Unclear(f"columns is {columns!r}, and must hold a source, a target and optionally a weight")
    places = []
    for column in columns:
        if isinstance(column, str):
            exact = [place for place, name in enumerate(names or ()) if name == column]
            found = exact or [place for place, name in enumerate(names or ()) if name.lower() == column.strip().lower()]
        else:
            found = [place for place in range(count) if place == operator.index(column)]
        if len(found) != 1:
            raise Unclear(f"it has {'several columns' if found else 'no column'} {column!r}")
        places += found
    if len(set(places)) < len(places):
        raise Unclear(f"columns is {columns!r}, which names one column twice")
    return Roles(tuple(places), len(places))


def by_place(places: Sequence[int]) -> Roles:
    if len(places) not in (2, 3):
        raise Unclear(f"it has {len(places)} columns, and no header that names a source and a target")
    return Roles(tuple(places))


def by_name(names: Sequence[str], may_be_a_title: bool) -> Roles:
    """The roles according to a header. `may_be_a_title` says that only spaces separate the names, as in a title."""
    weights = [place for place, name in enumerate(names) if _is_weight(name)]
    if len(weights) > 1:
        raise Unclear("several columns are named as weights")
    if not (ends := _named_ends(names)):
        return _by_order(names, weights, may_be_a_title)
    others = [place for place, name in enumerate(names) if place not in ends and not _is_bystander(name)]
    if weights or not others:
        return Roles((*ends, *weights), 2 + len(weights))
    if [place for place, name in enumerate(names) if name] == [*sorted(ends), *others] and _may_weigh(names, others):
        return Roles((*ends, *others), 2)
    raise Unclear(f"it is not plain whether {names[others[0]]!r} holds weights")


def _may_weigh(names: Sequence[str], places: Sequence[int]) -> bool:
    """Whether `places` is one column that can be taken for weights. `travel_time` or `user_id` is too ambiguous."""
    return len(places) == 1 and not words_of(names[places[0]]) & (_NO_WEIGHTS | _MAYBE_TIMES)


def _named_ends(names: Sequence[str]) -> tuple[int, int] | None:
    for pair in _ENDS:
        sources, targets = (
            [place for place, name in enumerate(names) if _is_one_of(name, words, _OF_A_NODE)] for words in pair
        )
        if sources and targets:
            if len(sources) + len(targets) > 2:
                raise Unclear("several columns are named as sources, or as targets")
            return sources[0], targets[0]
    return None


def _by_order(names: Sequence[str], weights: Sequence[int], may_be_a_title: bool) -> Roles:
    """Takes two or three columns with unknown names as source, target and weight, unless a name speaks against it."""
    places = by_place([place for place, name in enumerate(names) if name and "unnamed" not in words_of(name)]).places
    if _COUNTS & words_of(" ".join(names)) or [name.lower() for name in names] == ["n", "m"]:
        raise Unclear("its header may name counts, and not columns. If so, put a # before it and before the counts")
    (source, target), rest = (names[place] for place in places[:2]), places[2:]
    are_alike = ("id" in words_of(source)) == ("id" in words_of(target)) or not rest
    is_swapped = _is_one_of(source, _ENDS[0][1] | _ENDS[1][1], _OF_A_NODE) or _is_one_of(
        target, _ENDS[0][0] | {"row"}, _OF_A_NODE
    )
    is_other = any(_is_weight(name) or words_of(name) & _TIMES for name in (source, target))
    is_other |= _is_bystander(target) or (
        _is_bystander(source) and not (source.lower() == "row" and _is_an_end(target))
    )
    if (
        is_swapped
        or is_other
        or not are_alike
        or any(_is_an_end(names[place]) and not weights for place in rest if len(names[place]) > 1)
    ):
        raise Unclear("its header does not name a source and a target")
    if not rest or weights:
        return Roles(places, len(places) * bool(weights))
    if _is_bystander(names[rest[0]]) and not may_be_a_title:
        return Roles(places[:2])
    if not _may_weigh(names, rest):
        raise Unclear(f"it is not plain whether {names[rest[0]]!r} holds weights")
    return Roles(places)


def check_numbers(table: Sequence[np.ndarray], roles: Roles, may_have_row_names: bool) -> None:
    """Refuses a third column that was taken for weights by its place, if the numbers speak against that."""
    if len(table) < 3 or roles.named == 3 or not _are_whole(table[2]):
        return
    first, _, third = table
    if third.min() >= _LEAST_UNIX_TIME:
        raise Unclear("its third column may hold times, and not weights")
    has_row_names = may_have_row_names and len(np.unique(first)) == len(first)
    if not roles.named and (has_row_names or numbers_the_lines(table)):
        raise Unclear("its first column may only number the lines")


def numbers_the_lines(table: Sequence[np.ndarray]) -> bool:
    """Whether the first column counts up, other than in a diagonal, a path or a ring."""
    first, second = table[:2]
    is_counting = len(first) >= _LEAST_COUNTED_ROWS and first[0] <= 1 and (np.diff(first) == 1).all()
    return bool(is_counting) and len(np.unique(second - first)) > 2


def check_first_line(table: Sequence[np.ndarray]) -> None:
    """Refuses a first line that may hold the counts of nodes and edges, with edges listed in one direction or both."""
    first, edges = [column[0] for column in table], len(table[0]) - 1
    if not edges:
        return
    last_node = max(column[1:].max() for column in table[:2])
    has_counts = any(
        number in (edges, edges / 2) and side >= last_node
        for place, number in enumerate(first)
        for other, side in enumerate(first[:2])
        if other != place
    )
    if has_counts or (edges > 1 and first[0] == first[1] == last_node + 1 and len(first) == 2):
        raise Unclear("its first line may hold counts, and not an edge. If so, put a # before it")


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(((numbers >= 0) & (numbers == np.floor(numbers))).all())
