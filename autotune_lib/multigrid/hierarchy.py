"""Builds the levels, one after the other."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.matrix.csr import Array, Csr, to_host
from autotune_lib.multigrid import transfers
from autotune_lib.multigrid.aggregation import Aggregates, aggregates_of
from autotune_lib.multigrid.algebra import Algebra, TooDense
from autotune_lib.multigrid.scaling import diagonal_of, finest, scaled, signed
from autotune_lib.multigrid.spectrum import NEGATIVE_WITHIN, dense_inverse, radius_bound, radius_of
from autotune_lib.multigrid.transfers import Transfers

DENSE_ROWS = 256  # a level of at most so many is inverted
_MOST_LEVELS, _MOST_KEPT_ROWS = 20, 0.7
# A level may have _GROWTH times the entries of the level above, and a transfer or a product on the way _TRANSFER times.
# Each may have _SLACK entries more.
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
    is_positive: bool  # whether all of `row_scales` are
    # If A is symmetric but for rows that have only a diagonal: 1 in those rows, and else 0.
    fixed: Array | None = None


def hierarchy_of(
    algebra: Algebra, matrix: Csr, modes: Sequence[Array] | None, shift: float | None, earlier: Hierarchy | None
) -> Hierarchy:
    """The arrays are where the algebra works, and the matrix's are long-lived. On a GPU, call it inside `device.setup`.

    With a `shift`, as for MINRES, the cycle is to be positive definite. `earlier` is of a matrix with the same
    structure, and its aggregates are kept.
    """
    builder = _Builder(algebra, matrix, modes, shift, earlier)
    levels = [builder.next_level(0)]
    while levels[-1].prolongator:
        levels.append(builder.next_level(len(levels)))
    return replace(builder.outline, levels=levels)


def transposed(algebra: Algebra, hierarchy: Hierarchy) -> Hierarchy:
    """The hierarchy whose cycle is the transpose of this one's."""

    def flipped(matrix: Csr | None) -> Any:
        return matrix and replace(algebra.transposed(matrix), order=None).mapped(algebra.kept)

    def of_level(level: Level) -> Level:
        inverse = None if level.inverse is None else algebra.kept(level.inverse.T)
        matrix, prolongator, restrictor = map(flipped, (level.matrix, level.restrictor, level.prolongator))
        return Level(matrix, level.radius, prolongator, restrictor, inverse=inverse)

    levels = list(map(of_level, hierarchy.levels))
    return Hierarchy(
        levels, hierarchy.column_scales, hierarchy.row_scales, hierarchy.is_symmetric, hierarchy.is_positive
    )


class _Builder:
    """Holds the level that is next to be finished, in float64."""

    def __init__(
        self,
        algebra: Algebra,
        matrix: Csr,
        modes: Sequence[Array] | None,
        shift: float | None,
        earlier: Hierarchy | None,
    ) -> None:
        self._algebra, self._is_positive, self._earlier = algebra, shift is not None, earlier
        first, rows = finest(algebra, matrix, shift), matrix.shape[0]
        self._matrix, self.outline = first.matrix, Hierarchy((), *first[1:])
        scales = self.outline.column_scales
        self._modes = [algebra.per_row(rows, "mode[i] / scales[i]", mode=mode, scales=scales) for mode in modes or ()]
        self._within = _NULL_WITHIN["float64" if matrix.values is None else matrix.values.dtype.name]
        # The squared length of each unknown's vector on the first level, which its rounding errors grow with.
        self._masses = algebra.per_row(rows, "1")
        self._room = _MOST_COMPLEXITY * matrix.nnz + _SLACK

    def _stored(self, matrix: Csr, earlier: Csr | None, formula: str = "value", **operands: Array) -> Csr:
        return replace(earlier or matrix, values=self._algebra.per_entry(matrix, formula, "float32", True, **operands))

    def next_level(self, depth: int) -> Level:
        algebra, matrix, is_symmetric = self._algebra, self._matrix, self.outline.is_symmetric
        earlier = self._earlier.levels[depth] if self._earlier else None
        stored, self._room = self._stored(matrix, earlier and earlier.matrix), self._room - matrix.nnz
        bound = radius_bound(algebra, matrix, 1 if is_symmetric else _TIGHTENINGS)
        if matrix.shape[0] <= DENSE_ROWS and math.isfinite(bound):
            return Level(
                stored, inverse=algebra.kept(dense_inverse(matrix.moved(np), to_host(self._masses), self._within))
            )
        radius = radius_of(algebra, matrix, bound) if is_symmetric else bound
        del matrix
        may_coarsen = earlier.coarsening if earlier else math.isfinite(bound) and depth + 1 < _MOST_LEVELS
        if not (may_coarsen and (found := self._coarsen(radius, depth, earlier and earlier.coarsening))):
            return Level(stored, radius)
        (prolongator, restrictor), row_scales, column_scales, coarsening = found
        prolongator = self._stored(
            prolongator, earlier and earlier.prolongator, "value * scales[column]", scales=column_scales
        )
        restrictor = self._stored(restrictor, earlier and earlier.restrictor, "value * scales[row]", scales=row_scales)
        return Level(stored, radius, prolongator, restrictor, coarsening)

    def _coarsen(
        self, radius: float, depth: int, earlier: Coarsening | None
    ) -> tuple[Transfers, Array, Array, Coarsening] | None:
        """Moves on to the next level, if there is one. Returns the transfers, and the scales that they still need."""
        algebra, rows = self._algebra, self._matrix.shape[0]
        if not depth:
            self._modes = self._modes or [transfers.usual_mode(algebra, self._matrix, self.outline.column_scales)]
            self._modes = [transfers.relaxed(algebra, self._matrix, mode, radius) for mode in self._modes]
        if not (earlier or any(transfers.is_slow_to_fall(algebra, self._matrix, mode) for mode in self._modes)):
            return None
        aggregates = earlier.aggregates if earlier else aggregates_of(algebra, self._matrix, len(self._modes) > 1)
        if not 0 < aggregates.count * len(self._modes) <= _MOST_KEPT_ROWS * rows:
            return None
        for is_smoothed in [earlier.is_smoothed] if earlier else [True, False]:
            with suppress(TooDense):
                found = transfers.tentative(algebra, aggregates, self._modes)
                restricted = partial(algebra.per_row, found.restrictor)
                modes = [restricted("row_sum(value * mode[column])", mode=mode) for mode in self._modes]
                masses = restricted("row_sum(value * value * masses[column])", masses=self._masses)
                del restricted
                found = self._smoothed(found, aggregates, radius) if is_smoothed else self._kept(found)
                return (
                    found,
                    *self._move_to(self._coarse_matrix(found), modes, masses),
                    Coarsening(aggregates, is_smoothed),
                )
        return None

    def _kept(self, tentative: Transfers) -> Transfers:
        kept = self._algebra.kept
        return Transfers(*(replace(each, indptr=kept(each.indptr), indices=kept(each.indices)) for each in tentative))

    def _smoothed(self, tentative: Transfers, aggregates: Aggregates, radius: float) -> Transfers:
        """The restrictor is smoothed from the other side, as convection needs. Symmetry makes it the transpose."""
        smoother = transfers.smoother(self._algebra, self._matrix, aggregates.is_strong, self._modes[0], radius)
        product = partial(self._algebra.product, most_entries=_TRANSFER * self._matrix.nnz + _SLACK, is_kept=True)
        return Transfers(product(smoother, tentative.prolongator), product(tentative.restrictor, smoother))

    def _coarse_matrix(self, found: Transfers) -> Csr:
        algebra, nnz = self._algebra, self._matrix.nnz

        def product(left: Csr, right: Csr, most_entries: float, is_kept: bool) -> Csr:
            (terms,) = algebra.sums(left, "row_sum(starts[column + 1] - starts[column])", starts=right.indptr)
            if terms > _MOST_TERMS * (nnz + _SLACK):
                raise TooDense
            return algebra.product(left, right, most_entries, is_kept)

        image = product(self._matrix, found.prolongator, _TRANSFER * nnz + _SLACK, False)
        return product(found.restrictor, image, min(self._room, _GROWTH * nnz + _SLACK), True)

    def _move_to(self, matrix: Csr, modes: list[Array], masses: Array) -> tuple[Array, Array]:
        """An unknown whose diagonal is only rounding errors stands for a part that floats. It gets the scale 0."""
        algebra, each_row = self._algebra, partial(self._algebra.per_row, matrix.shape[0])
        del self._matrix
        diagonal = diagonal_of(algebra, matrix)
        scales = each_row(
            """size = abs(diagonal[i]); noise = where(diagonal[i] > 0, above, below) * masses[i];
            where(size > noise, 1 / sqrt(size), 0)""",
            diagonal=diagonal,
            masses=masses,
            above=self._within,
            below=NEGATIVE_WITHIN,
        )
        row_scales = scales if self._is_positive else signed(algebra, scales, diagonal)
        self._matrix = scaled(algebra, matrix, row_scales, scales)
        self._masses = each_row("masses[i] * scales[i] * scales[i]", masses=masses, scales=scales)
        self._modes = [each_row("mode[i] * sqrt(abs(diagonal[i]))", mode=mode, diagonal=diagonal) for mode in modes]
        return row_scales, scales
