"""Groups a level's unknowns into aggregates, each of which becomes a node of the next level."""

from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.multigrid.algebra import Algebra

_STRONG = 0.16  # of the geometric mean of the largest links of an entry's row and column
_ROOT, _FIRST_ROUNDS = 2**30 + 1, 4


class Aggregates(NamedTuple):
    is_strong: Array  # for each entry. The diagonal is strong
    labels: Array  # each row's aggregate, or -1 if it has no neighbours
    count: int  # type: ignore[assignment]


def strong_graph(algebra: Algebra, matrix: Csr, is_strong: Array) -> Csr:
    """The matrix's structure with each weak entry moved onto the diagonal."""
    columns = algebra.per_entry(matrix, "where(is_strong[entry], column, row)", "int32", is_strong=is_strong)
    return Csr(matrix.indptr, columns, None, matrix.shape)


def _strong_entries(algebra: Algebra, matrix: Csr, is_system: bool) -> Array:
    roots = algebra.per_row(matrix, "sqrt(maximum(row_max(abs(value) * (row != column)), 0))")
    return algebra.per_entry(
        matrix,
        "(row == column) | where(share > 0, abs(value) > share * roots[row] * roots[column], roots[row] > 0)",
        "bool",
        is_kept=True,
        roots=roots,
        share=0 if is_system else _STRONG,
    )


def aggregates_of(algebra: Algebra, matrix: Csr, is_system: bool) -> Aggregates:
    """In a system of equations all links count alike, so that the unknowns of one node stay together."""
    graph = strong_graph(algebra, matrix, is_strong := _strong_entries(algebra, matrix, is_system))
    labels, count = algebra.per_row(graph.shape[0], "-1", "int32"), 0
    # A root takes its neighbours. In a system that leaves wide gaps, which get roots of their own.
    for _ in range(1 + is_system):
        is_free = algebra.per_row(graph, "(labels[i] < 0) & (row_sum(row != column) > 0)", "bool", labels=labels)
        numbers = algebra.xp.cumsum(is_root := _roots(algebra, graph, is_free), dtype="int32")
        labels = algebra.per_row(
            graph,
            """nearest = maximum(row_max(is_root[column] * numbers[column]), is_root[i] * numbers[i]);
            where(is_free[i] & (nearest > 0), count + nearest - 1, labels[i])""",
            "int32",
            is_root=is_root,
            numbers=numbers,
            is_free=is_free,
            labels=labels,
            count=count,
        )
        count += int(numbers[-1])
    for is_last in (False, True):
        labels = _joined(algebra, graph if is_system else matrix, labels, is_last)
    return Aggregates(is_strong, labels, count)


def _roots(algebra: Algebra, graph: Csr, is_free: Array) -> Array:
    """1 for a maximal set of the free nodes that are three links apart among those, by Luby's rounds.

    A node's key is fixed and random, until it becomes _ROOT because the node is chosen, or 0 because a near one is.
    """
    rows, rounds = graph.shape[0], _FIRST_ROUNDS
    keys = algebra.per_row(rows, "is_free[i] * (1 + hashed(i))", "int32", is_free=is_free)
    while rounds:
        for _ in range(rounds):
            near = algebra.per_row(
                graph, "is_free[i] * maximum(row_max(keys[column]), keys[i])", "int32", is_free=is_free, keys=keys
            )
            keys = algebra.per_row(
                graph,
                """most = maximum(row_max(near[column]), near[i]);
                where((most == keys[i]) & (most > 0), root, keys[i] * (most != root))""",
                "int32",
                near=near,
                keys=keys,
                root=_ROOT,
            )
        rounds = 2 * bool(algebra.sums(rows, "(keys[i] > 0) & (keys[i] < root)", keys=keys, root=_ROOT)[0])
    return algebra.per_row(rows, "keys[i] == root", "int32", keys=keys, root=_ROOT)


def _joined(algebra: Algebra, matrix: Csr, labels: Array, is_kept: bool) -> Array:
    """Each row that has no aggregate joins that of its heaviest link, even if that is weak."""
    heaviest = algebra.per_row(matrix, "row_max(abs(value) * (labels[column] >= 0))", labels=labels)
    return algebra.per_row(
        matrix,
        """found = row_max(where(abs(value) == heaviest[row], labels[column], -1));
        where((labels[i] < 0) & (heaviest[i] > 0), found, labels[i])""",
        "int32",
        is_kept,
        labels=labels,
        heaviest=heaviest,
    )
