"""Scales a level to a unit diagonal, so that float32 holds it whatever the units of the matrix and its unknowns."""

from typing import NamedTuple

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.multigrid.algebra import Algebra
from autotune_lib.multigrid.spectrum import looks_symmetric


class Finest(NamedTuple):
    """The first level, and the fields that `Hierarchy` explains."""

    matrix: Csr
    row_scales: Array
    column_scales: Array
    is_symmetric: bool
    is_positive: bool
    fixed: Array | None = None


def diagonal_of(algebra: Algebra, matrix: Csr) -> Array:
    return algebra.per_row(matrix, "row_sum(where(row == column, value, 0))")


def signed(algebra: Algebra, scales: Array, signs: Array, is_kept: bool = False) -> Array:
    return algebra.per_row(
        len(scales), "where(signs[i] < 0, -1, 1) * scales[i]", is_kept=is_kept, scales=scales, signs=signs
    )


def scaled(algebra: Algebra, matrix: Csr, row_scales: Array, column_scales: Array) -> Csr:
    """The scales are multiplied first, so that a symmetric matrix stays so to the bit."""
    return algebra.revalued(matrix, "left[row] * right[column] * value", left=row_scales, right=column_scales)


def finest(algebra: Algebra, matrix: Csr, shift: float | None) -> Finest:
    """With a `shift`, all rows get the sign of most, and the cycle gets none."""
    rows = matrix.shape[0]
    signs = diagonal = diagonal_of(algebra, matrix)
    (negatives,) = algebra.sums(rows, "diagonal[i] < 0", diagonal=diagonal)
    if shift is not None:
        sign = -1 if 2 * negatives > rows else 1
        signs = algebra.per_row(rows, "sign", sign=sign)
        if sign * shift < 0:  # it makes the matrix more definite. Any other shift is left to the solver
            shares = algebra.per_row(matrix, "shift / maximum(row_sum(row == column), 1)", shift=shift)
            matrix = algebra.revalued(matrix, "value - (row == column) * shares[row]", shares=shares)
            diagonal = diagonal_of(algebra, matrix)
    formula = (
        "size = where(diagonal[i] != 0, abs(diagonal[i]), row_max(abs(value))); 1 / sqrt(where(size > 0, size, 1))"
    )
    scales = algebra.per_row(matrix, formula, is_kept=True, diagonal=diagonal)
    matrix = _in_order(algebra, scaled(algebra, matrix, row_scales := signed(algebra, scales, signs, True), scales))
    found = Finest(
        matrix,
        row_scales if shift is None else scales,
        scales,
        looks_symmetric(algebra, matrix),
        shift is not None or not negatives,
    )
    return found if found.is_symmetric else _eliminated(algebra, found)


def _in_order(algebra: Algebra, matrix: Csr) -> Csr:
    """Sorts each row's columns and adds up repeats, by a product with the identity."""
    test = "row_sum((entry > starts[row]) & (columns[maximum(entry - 1, 0)] >= column))"
    if not algebra.sums(matrix, test, starts=matrix.indptr, columns=matrix.indices)[0]:
        return matrix
    places = algebra.per_row((rows := matrix.shape[0]) + 1, "i", "int32")
    return algebra.product(matrix, Csr(places, places[:-1], algebra.per_row(rows, "1"), matrix.shape), is_kept=True)


def _eliminated(algebra: Algebra, level: Finest) -> Finest:
    """Clears the columns of the rows that have only a diagonal, as Dirichlet rows do."""
    is_fixed = algebra.per_row(level.matrix, "row_sum(abs(value) * (row != column)) == 0", "bool")
    matrix = algebra.revalued(level.matrix, "where(is_fixed[column] & (row != column), 0, value)", is_fixed=is_fixed)
    if not looks_symmetric(algebra, matrix):
        return level._replace(matrix=matrix)
    fixed = algebra.per_row(len(is_fixed), "is_fixed[i]", is_kept=True, is_fixed=is_fixed)
    return level._replace(matrix=matrix, is_symmetric=True, fixed=fixed)
