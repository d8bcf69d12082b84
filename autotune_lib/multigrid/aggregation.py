"""Groups a level's unknowns into aggregates, each of which becomes a node of the next level."""

from dataclasses import replace
from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.hashing import random_integers
from autotune_lib.multigrid.algebra import Algebra, values_of

_STRONG = 0.16  # of the geometric mean of the largest links of an entry's row and column
_ROOT = 2**30


class Aggregates(NamedTuple):
    is_strong: Array  # for each entry. The diagonal is strong
    labels: Array  # each row's aggregate, or -1 if it has no neighbours
    count: int  # type: ignore[assignment]


def with_only(matrix: Csr, is_kept: Array) -> Csr:
    kept = matrix.xp.flatnonzero(is_kept)
    starts = matrix.xp.searchsorted(kept, matrix.indptr.astype("int64")).astype("int32")
    return Csr(starts, matrix.indices[kept], None if matrix.values is None else matrix.values[kept], matrix.shape)


def aggregates_of(algebra: Algebra, links: Csr, rows: Array, is_system: bool) -> Aggregates:
    """`links` is the scaled matrix with zeros on its diagonal, and `rows` has each entry's row.

    In a system of equations all links count alike, so that the unknowns of one node stay together.
    """
    xp = algebra.xp
    largest = algebra.largest(links)
    if is_system:
        is_strong = (largest > 0)[rows]
    else:
        root, sizes = xp.sqrt(_STRONG * largest), abs(values_of(links))
        sizes /= (root + 1e-150)[rows]
        is_strong = sizes > root[links.indices]
        del sizes
    is_strong |= rows == links.indices
    graph = with_only(replace(links, values=None), is_strong)
    is_free, labels, count = graph.row_lengths() > 1, xp.full(graph.shape[0], -1, "int32"), 0
    # A root takes its neighbours. In a system that leaves wide gaps, which get roots of their own.
    for _ in range(1 + is_system):
        numbers = xp.cumsum(is_root := _roots(algebra, graph, is_free), dtype="int32") + count
        labels, count = xp.where(is_free, algebra.heaviest(graph, numbers * is_root - 1), labels), int(numbers[-1])
        is_free &= labels < 0
    # The others join the aggregate of their heaviest link, even if that is weak.
    for _ in range(2):
        labels = xp.where(labels < 0, algebra.heaviest(graph if is_system else links, labels), labels)
    return Aggregates(is_strong, labels, count)


def _roots(algebra: Algebra, graph: Csr, is_free: Array) -> Array:
    """A maximal set of the free nodes that are three links apart among those, by Luby's rounds on fixed random keys.

    A node's key becomes _ROOT if it is chosen, and 0 if a near one is.
    """
    keys = random_integers(algebra.xp, len(is_free), _ROOT - 1, "roots").astype("int32") + 1
    keys *= (is_open := is_free)
    while is_open.any():
        most = algebra.heaviest(graph, algebra.heaviest(graph, keys) * is_free)
        keys = algebra.xp.where(is_open & (most == keys), _ROOT, keys * ((most != _ROOT) | (keys == _ROOT)))
        is_open = keys & _ROOT - 1 > 0
    return keys == _ROOT
