"""Builds the levels. Each is scaled to a unit diagonal, so that float32 holds it whatever the matrix's units."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.matrix.csr import Array, Csr, to_host
from autotune_lib.multigrid import transfers
from autotune_lib.multigrid.aggregation import Aggregates, aggregates_of
from autotune_lib.multigrid.algebra import Algebra, TooDense, each_times, values_of
from autotune_lib.multigrid.spectrum import dense_inverse, looks_symmetric, radius_bound, radius_of

DENSE_ROWS = 256  # a level of at most so many is inverted
_MOST_LEVELS, _MOST_KEPT_ROWS = 20, 0.7
# Limits in entries: of a level, a transfer and a product on the way, over those of the level above.
_GROWTH, _TRANSFER, _SLACK = 1.5, 3, 50_000
_MOST_COMPLEXITY, _MOST_TERMS = 4, 256
_TIGHTENINGS = 8
_NULL_WITHIN = {"float32": 2.0**-25, "float64": 2.0**-48}


class Coarsening(NamedTuple):
    """The decisions that lead to the next level, which a matrix with other values takes over."""

    aggregates: Aggregates
    is_smoothed: bool


class Level(NamedTuple):
    matrix: Csr
    radius: float = 1  # about its largest eigenvalue
    prolongator: Csr | None = None
    restrictor: Csr | None = None
    coarsening: Coarsening | None = None
    inverse: Array | None = None  # dense, in float64

    @property
    def matrices(self) -> list[Csr]:
        return [each for each in (self.matrix, self.prolongator, self.restrictor) if each]


@dataclass(frozen=True)
class Hierarchy:
    """The first level is diag(row_scales) A diag(column_scales)."""

    levels: Sequence[Level]
    row_scales: Array
    column_scales: Array
    is_symmetric: bool
    # If A is symmetric but for rows that have only a diagonal: the reciprocal of that in those rows, and else 0.
    fixed: Array | None = None


class _Scaled(NamedTuple):
    matrix: Csr
    rows: Array  # of each entry
    row_scales: Array
    column_scales: Array


def hierarchy_of(
    algebra: Algebra, matrix: Csr, modes: Sequence[Array] | None, shift: float | None, earlier: Hierarchy | None
) -> Hierarchy:
    """The arrays are where the algebra works. On a GPU, call it inside `device.setup`.

    With a `shift`, as for MINRES, the cycle is to be positive definite. `earlier` is of a matrix with the same
    structure, and its aggregates are kept.
    """
    with np.errstate(all="ignore"):
        builder = _Builder(algebra, matrix, modes, shift, earlier)
        row_scales, column_scales = map(algebra.kept, builder.scaled[2:])
        levels = [builder.next_level(0)]
        while levels[-1].prolongator:
            levels.append(builder.next_level(len(levels)))
    return Hierarchy(levels, row_scales, column_scales, builder.is_symmetric, builder.fixed)


def transposed(algebra: Algebra, hierarchy: Hierarchy) -> Hierarchy:
    """The hierarchy whose cycle is the transpose of this one's."""

    def flipped(matrix: Csr | None) -> Any:
        return matrix and replace(algebra.transposed(matrix), order=None).mapped(algebra.kept)

    def of_level(level: Level) -> Level:
        inverse = None if level.inverse is None else algebra.kept(level.inverse.T)
        matrix, prolongator, restrictor = map(flipped, (level.matrix, level.restrictor, level.prolongator))
        return Level(matrix, level.radius, prolongator, restrictor, inverse=inverse)

    levels = list(map(of_level, hierarchy.levels))
    return Hierarchy(levels, hierarchy.column_scales, hierarchy.row_scales, hierarchy.is_symmetric)


def _entry_rows(matrix: Csr) -> Array:
    return matrix.entry_rows().astype("int32")


def _times_scales(matrix: Csr, rows: Array, row_scales: Array, column_scales: Array) -> Csr:
    """The scales are multiplied first, so that a symmetric matrix stays so to the bit."""
    values = row_scales[rows]
    values *= column_scales[matrix.indices]
    values *= matrix.values
    return replace(matrix, values=values)


class _Builder:
    """Holds the level that is next to be finished."""

    def __init__(
        self,
        algebra: Algebra,
        matrix: Csr,
        modes: Sequence[Array] | None,
        shift: float | None,
        earlier: Hierarchy | None,
    ) -> None:
        self._algebra, self._xp, self._is_positive, self._earlier = algebra, algebra.xp, shift is not None, earlier
        self.fixed: Array | None = None
        self.scaled = self._finest(matrix, shift)
        self.is_symmetric = looks_symmetric(algebra, self.scaled.matrix) or self._is_symmetric_once_eliminated()
        self._modes = [mode / self.scaled.column_scales for mode in modes or ()]
        # How far rounding may have moved each entry of the diagonal.
        within = _NULL_WITHIN["float64" if matrix.values is None else matrix.values.dtype.name]
        self._noise, self._room = self._xp.full(matrix.shape[0], within), _MOST_COMPLEXITY * matrix.nnz + _SLACK

    def _diagonal(self, matrix: Csr, rows: Array) -> Array:
        return self._algebra.times(each_times(matrix, rows == matrix.indices))

    def _finest(self, matrix: Csr, shift: float | None) -> _Scaled:
        algebra, xp, rows = self._algebra, self._xp, _entry_rows(matrix)
        if matrix.values is None or matrix.values.dtype != "float64":
            matrix = replace(matrix, values=matrix.values_as("float64"))
        diagonal = self._pivots = self._diagonal(matrix, rows)
        if shift is None:
            signs = xp.where(diagonal < 0, -1.0, 1.0)
        elif (signs := -1.0 if float(xp.sign(diagonal).sum()) < 0 else 1.0) * shift < 0:
            # A shift that makes the matrix more definite is taken in, and any other is left to the solver.
            on_diagonal = xp.asarray(rows == matrix.indices, "float64")
            shares = shift / xp.maximum(1, algebra.times(replace(matrix, values=on_diagonal)))
            matrix = replace(matrix, values=matrix.values - shares[rows] * on_diagonal)
            diagonal = self._diagonal(matrix, rows)
        if not (sizes := abs(diagonal)).all():
            sizes = xp.where(sizes, sizes, algebra.largest(matrix))
            sizes += sizes == 0
        scales = 1 / xp.sqrt(sizes)
        matrix = _times_scales(matrix, rows, row_scales := signs * scales, scales)
        if matrix.has_repeats():
            places = xp.arange(matrix.shape[0] + 1, dtype="int32")
            identity = Csr(places, places[:-1], xp.ones(matrix.shape[0]), matrix.shape)
            rows = _entry_rows(matrix := algebra.product(matrix, identity, math.inf))
        return _Scaled(matrix, rows, scales if self._is_positive else row_scales, scales)

    def _is_symmetric_once_eliminated(self) -> bool:
        """Clears the columns of the rows that have only a diagonal, as Dirichlet rows do."""
        matrix, rows, *_ = self.scaled
        is_link = rows != matrix.indices
        is_fixed = self._algebra.largest(each_times(matrix, is_link)) == 0
        values_of(matrix)[...] *= ~(is_link & is_fixed[matrix.indices])
        if looks_symmetric(self._algebra, matrix):
            self.fixed = self._algebra.kept(self._xp.where(is_fixed & (self._pivots != 0), 1 / self._pivots, 0))
        return self.fixed is not None

    def _stored(self, matrix: Csr, earlier: Csr | None) -> Csr:
        kept, values = self._algebra.kept, values_of(matrix).astype("float32")
        if earlier:
            return replace(earlier, values=kept(values))
        return Csr(kept(matrix.indptr), kept(matrix.indices), kept(values), matrix.shape)

    def next_level(self, depth: int) -> Level:
        algebra, matrix = self._algebra, self.scaled.matrix
        earlier = self._earlier.levels[depth] if self._earlier else None
        stored, self._room = self._stored(matrix, earlier and earlier.matrix), self._room - matrix.nnz
        bound = radius_bound(algebra, matrix, 1 if self.is_symmetric else _TIGHTENINGS)
        if matrix.shape[0] <= DENSE_ROWS and math.isfinite(bound):
            inverse = dense_inverse(matrix.moved(np), to_host(self._noise))
            return Level(stored, inverse=algebra.kept(self._xp.asarray(inverse)))
        radius = radius_of(algebra, matrix, bound) if self.is_symmetric else bound
        may_coarsen = earlier.coarsening if earlier else math.isfinite(bound) and depth + 1 < _MOST_LEVELS
        if not (may_coarsen and (found := self._coarsen(radius, depth, earlier and earlier.coarsening))):
            return Level(stored, radius)
        prolongator, restrictor, coarsening = found
        _, _, row_scales, column_scales = self.scaled
        values_of(prolongator)[...] *= column_scales[prolongator.indices]
        values_of(restrictor)[...] *= row_scales[restrictor.entry_rows()]
        prolongator = self._stored(prolongator, earlier and earlier.prolongator)
        return Level(stored, radius, prolongator, self._stored(restrictor, earlier and earlier.restrictor), coarsening)

    def _coarsen(self, radius: float, depth: int, earlier: Coarsening | None) -> tuple[Csr, Csr, Coarsening] | None:
        """Moves on to the next level, and returns the transfers before that level's scaling. None if there is none."""
        algebra, (matrix, rows, _, scales) = self._algebra, self.scaled
        links = each_times(matrix, rows != matrix.indices)
        if not depth:
            modes = self._modes or [transfers.usual_mode(algebra, matrix, 1 / scales)]
            self._modes = [transfers.relaxed(algebra, links, mode, radius) for mode in modes]
        if not (earlier or any(transfers.is_slow_to_fall(algebra, matrix, mode) for mode in self._modes)):
            return None
        aggregates = earlier.aggregates if earlier else aggregates_of(algebra, links, rows, len(self._modes) > 1)
        del links
        if not 0 < aggregates.count * len(self._modes) <= _MOST_KEPT_ROWS * matrix.shape[0]:
            return None
        tentative = transfers.tentative(algebra, aggregates, self._modes)
        for is_smoothed in [earlier.is_smoothed] if earlier else [True, False]:
            with suppress(TooDense):
                prolongator, restrictor = (
                    self._smoothed(tentative, aggregates, radius) if is_smoothed else tentative[:2]
                )
                self._move_to(self._coarse_matrix(prolongator, restrictor), tentative)
                kept = Aggregates(algebra.kept(aggregates.is_strong), algebra.kept(aggregates.labels), aggregates.count)
                return prolongator, restrictor, earlier or Coarsening(kept, is_smoothed)
        return None

    def _smoothed(self, tentative: transfers.Tentative, aggregates: Aggregates, radius: float) -> tuple[Csr, Csr]:
        """The restrictor is smoothed from the other side, as convection needs. Symmetry makes it the transpose."""
        algebra, (matrix, rows, *_) = self._algebra, self.scaled
        smoother = transfers.smoother(algebra, matrix, rows, aggregates.is_strong, self._modes[0], radius)
        most = _TRANSFER * matrix.nnz + _SLACK
        return algebra.product(smoother, tentative.prolongator, most), algebra.product(
            tentative.restrictor, smoother, most
        )

    def _coarse_matrix(self, prolongator: Csr, restrictor: Csr) -> Csr:
        algebra, matrix = self._algebra, self.scaled.matrix

        def product(left: Csr, right: Csr, most_entries: float) -> Csr:
            terms = int((right.indptr[1:] - right.indptr[:-1])[left.indices].sum(dtype="int64"))
            if terms > _MOST_TERMS * (matrix.nnz + _SLACK):
                raise TooDense
            return algebra.product(left, right, most_entries)

        image = product(matrix, prolongator, _TRANSFER * matrix.nnz + _SLACK)
        return product(restrictor, image, min(self._room, _GROWTH * matrix.nnz + _SLACK))

    def _move_to(self, matrix: Csr, tentative: transfers.Tentative) -> None:
        """An unknown whose diagonal is only rounding errors stands for a part that floats. It gets the scale 0."""
        algebra, xp, rows = self._algebra, self._xp, _entry_rows(matrix)
        squares = each_times(tentative.restrictor, tentative.restrictor.values)
        noise, diagonal = algebra.times(squares, self._noise), self._diagonal(matrix, rows)
        roots = xp.sqrt(sizes := abs(diagonal))
        scales = xp.where(sizes > noise, 1 / roots, 0)
        row_scales = scales if self._is_positive else xp.copysign(scales, diagonal)
        self.scaled = _Scaled(_times_scales(matrix, rows, row_scales, scales), rows, row_scales, scales)
        self._noise, self._modes = noise * scales * scales, [mode * roots for mode in tentative.modes]
