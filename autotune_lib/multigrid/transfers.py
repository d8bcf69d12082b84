"""The prolongator and the restrictor between a level and the next.

The modes are the vectors that the matrix nearly takes to zero. The prolongator reproduces them.
"""

from dataclasses import replace
from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr, starts_of
from autotune_lib.multigrid.aggregation import Aggregates, with_only
from autotune_lib.multigrid.algebra import Algebra, each_times, values_of

_RELAXATIONS = 4
_DAMPING = 1.5  # over the largest eigenvalue
_SLOW = 0.4
_DEPENDENT = 1e-8  # a mode of which less is left on an aggregate is a sum of the earlier ones there


class Tentative(NamedTuple):
    """The modes, cut into aggregates and made orthonormal on each."""

    prolongator: Csr
    restrictor: Csr
    modes: list[Array]  # of the next level


def usual_mode(algebra: Algebra, matrix: Csr, constant: Array) -> Array:
    """The constant vector, unless most rows say that the unknowns have been rescaled. The diagonal then tells how."""
    is_worse = abs(algebra.times(matrix, constant)) > 2 * abs(algebra.times(matrix)) * constant
    return algebra.xp.ones_like(constant) if int(is_worse.sum()) > len(constant) / 2 else constant


def relaxed(algebra: Algebra, links: Csr, mode: Array, radius: float) -> Array:
    """Fits a mode to the boundary by Jacobi's steps. The first is undamped, which clears Dirichlet rows."""
    mode = -algebra.times(links, mode)
    for _ in range(_RELAXATIONS):
        mode -= (mode + algebra.times(links, mode)) * (4 / 3 / radius)
    return mode / (abs(mode).max() + 1e-300)


def is_slow_to_fall(algebra: Algebra, matrix: Csr, mode: Array) -> bool:
    """Whether the matrix shrinks the mode. If not, the smoother removes it, and a coarser level would only do harm."""
    return bool((algebra.times(matrix, mode) ** 2).sum() < _SLOW**2 * (mode * mode).sum())


def tentative(algebra: Algebra, aggregates: Aggregates, modes: list[Array]) -> Tentative:
    xp, (_, labels, count), width = algebra.xp, aggregates, len(modes)
    is_member = labels >= 0
    starts, own = starts_of(is_member).astype("int32"), labels[is_member]
    members = algebra.transposed(Csr(starts, own, None, (len(labels), count)))
    basis, coarse = list[Array](), xp.zeros((width, count, width))
    for place, mode in enumerate(modes):
        length = whole = xp.sqrt(algebra.times(members, mode * mode))
        for earlier, vector in [*enumerate(basis)] * 2:
            coarse[place, :, earlier] += (share := algebra.times(members, vector * mode))
            mode = mode - share[labels] * vector
        if basis:
            length = xp.sqrt(algebra.times(members, mode * mode))
        coarse[place, :, place] = length
        basis.append(mode / xp.where(length > _DEPENDENT * whole, length, xp.inf)[labels])
    if width == 1:
        prolongator = Csr(starts, own, basis[0][is_member], (len(labels), count))
        return Tentative(prolongator, replace(members, values=basis[0][members.indices]), [coarse.ravel()])
    columns = (own[:, None] * width + xp.arange(width, dtype="int32")).ravel()
    prolongator = Csr(starts * width, columns, xp.stack(basis, 1)[is_member].ravel(), (len(labels), count * width))
    return Tentative(prolongator, algebra.transposed(prolongator), [*coarse.reshape(width, -1)])


def smoother(algebra: Algebra, matrix: Csr, rows: Array, is_strong: Array, mode: Array, radius: float) -> Csr:
    """A damped Jacobi step on the strong entries. The weak ones go to the diagonal so that the mode's image stays."""
    xp, damping = algebra.xp, _DAMPING / radius
    strong, own = with_only(matrix, is_strong), rows[is_strong]
    lost = algebra.times(each_times(matrix, ~is_strong), mode)
    diagonal = 1 - damping * xp.clip(lost * mode / (mode * mode + 1e-300), -1, 1)
    return replace(strong, values=diagonal[own] * (own == strong.indices) - damping * values_of(strong))
