"""The prolongator and the restrictor between a level and the next.

The modes are the vectors that the matrix nearly takes to zero. The prolongator reproduces them.
"""

from dataclasses import replace
from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr, starts_of
from autotune_lib.multigrid.aggregation import Aggregates, strong_graph
from autotune_lib.multigrid.algebra import Algebra

_RELAXATIONS = 4
_DAMPING = 1.5  # over the largest eigenvalue
_SLOW = 0.4
_DEPENDENT = 1e-8  # a mode of which less is left on an aggregate is a sum of the earlier ones there


class Transfers(NamedTuple):
    prolongator: Csr
    restrictor: Csr


def usual_mode(algebra: Algebra, matrix: Csr, scales: Array) -> Array:
    """The vector that was constant before the scaling, unless most rows say that the unknowns have been rescaled."""
    test = "abs(row_sum(value * (scales[row] / scales[column]))) > 2 * abs(row_sum(value))"
    is_rescaled = algebra.sums(matrix, test, scales=scales)[0] > len(scales) / 2
    return algebra.per_row(len(scales), "where(is_rescaled, 1, 1 / scales[i])", scales=scales, is_rescaled=is_rescaled)


def relaxed(algebra: Algebra, matrix: Csr, mode: Array, radius: float) -> Array:
    """Fits a mode to the boundary by Jacobi's steps. The first is undamped, which clears Dirichlet and penalty rows."""
    step = "unit * ((1 - weight) * mode[i] - weight * row_sum(value * (row != column) * mode[column]))"
    for weight in (1, *[4 / 3 / radius] * _RELAXATIONS):
        unit = 1 / (algebra.greatest(len(mode), "abs(mode[i])", mode=mode) + 1e-300) if weight == 1 else 1
        mode = algebra.per_row(matrix, step, mode=mode, weight=weight, unit=unit)
    return mode


def is_slow_to_fall(algebra: Algebra, matrix: Csr, mode: Array) -> bool:
    """Whether the matrix shrinks the mode. If not, the smoother removes it, and a coarser level would only do harm."""
    after, before = algebra.sums(
        matrix, "image = row_sum(value * mode[column]); image * image, mode[i] * mode[i]", mode=mode
    )
    return after < _SLOW**2 * before


def inner_products(algebra: Algebra, groups: Csr, one: Array, other: Array) -> Array:
    return algebra.per_row(groups, "row_sum(one[column] * other[column])", one=one, other=other)


def tentative(algebra: Algebra, aggregates: Aggregates, modes: list[Array]) -> Transfers:
    """The modes, cut into aggregates and made orthonormal on each."""
    xp, (_, labels, count), rows, width = algebra.xp, aggregates, len(aggregates.labels), len(modes)
    is_member, starts = slice(None), algebra.per_row(rows + 1, "i", "int32")
    if algebra.sums(rows, "labels[i] < 0", labels=labels)[0]:
        starts = starts_of(is_member := labels >= 0).astype("int32")
    membership = Csr(starts, labels[is_member], None, (rows, count))
    members, basis = replace(algebra.transposed(membership), order=None), list[Array]()
    for mode in modes:
        squares = whole = inner_products(algebra, members, mode, mode)
        for vector in basis * 2:
            shares = inner_products(algebra, members, vector, mode)
            formula = "mode[i] - vector[i] * row_sum(shares[column])"
            mode = algebra.per_row(membership, formula, mode=mode, vector=vector, shares=shares)
        if basis:
            squares = inner_products(algebra, members, mode, mode)
        formula = "mode[i] * row_sum(where(squares[column] > least * whole[column], 1 / sqrt(squares[column]), 0))"
        basis.append(algebra.per_row(membership, formula, mode=mode, squares=squares, whole=whole, least=_DEPENDENT**2))
    if width == 1:
        restrictor = algebra.revalued(members, "mode[column]", mode=basis[0])
        return Transfers(replace(membership, values=basis[0][is_member]), restrictor)
    columns = (membership.indices[:, None] * width + xp.arange(width, dtype="int32")).ravel()
    prolongator = Csr(starts * width, columns, xp.stack(basis, 1)[is_member].ravel(), (rows, count * width))
    return Transfers(prolongator, replace(algebra.transposed(prolongator), order=None))


def smoother(algebra: Algebra, matrix: Csr, is_strong: Array, mode: Array, radius: float) -> Csr:
    """A damped Jacobi step on the strong entries. The weak ones go to the diagonal so that the mode's image stays."""
    lumped = algebra.per_row(
        matrix,
        """lost = row_sum(where(is_strong[entry], 0, value * mode[column])) * mode[i] / (mode[i] * mode[i] + 1e-300);
        minimum(maximum(lost, -1), 1)""",
        is_strong=is_strong,
        mode=mode,
    )
    values = algebra.per_entry(
        matrix,
        "(row == column) * (1 - damping * lumped[row]) - is_strong[entry] * damping * value",
        lumped=lumped,
        is_strong=is_strong,
        damping=_DAMPING / radius,
    )
    return replace(strong_graph(algebra, matrix, is_strong), values=values)
