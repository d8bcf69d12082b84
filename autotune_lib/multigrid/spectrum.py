"""The symmetry and the largest eigenvalue of a level, and the inverse of the last one."""

import math

import numpy as np

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.multigrid.algebra import Algebra, in_scipy

_LANCZOS_STEPS, _MARGIN, _EXHAUSTED = 10, 1.05, 1e-10
_SAFELY_REGULAR = 1000  # times the size of an eigenvalue that counts as zero
# A singular matrix whose values were rounded, to float32 or in a text file, may have negative eigenvalues this small.
NEGATIVE_WITHIN = 1e-5
_SYMMETRIC_WITHIN, _SKEW = 1e-6, 1e-4


def _random(algebra: Algebra, rows: int, first: int = 0) -> Array:
    return algebra.per_row(first + rows, "hashed(i) / 536870912.0 - 1")[first:]


def looks_symmetric(algebra: Algebra, matrix: Csr) -> bool:
    difference, squares = algebra.sums(
        matrix,
        """term = other[i] * row_sum(value * one[column]);
        term - one[i] * row_sum(value * other[column]), term * term""",
        one=_random(algebra, matrix.shape[0]),
        other=_random(algebra, matrix.shape[0], 1),
    )
    return abs(difference) <= _SKEW * math.sqrt(squares)


def radius_bound(algebra: Algebra, matrix: Csr, products: int) -> float:
    """A bound on the eigenvalues' magnitudes. With one product it is Gershgorin's, and each further one tightens it."""
    if products == 1:
        return max(algebra.greatest(matrix, "row_sum(abs(value))"), 1)
    weights = algebra.per_row(matrix.shape[0], "1")
    for _ in range(products - 1):
        weights = algebra.per_row(matrix, "1 + row_sum(abs(value) * weights[column])", weights=weights)
    return max(algebra.greatest(matrix, "row_sum(abs(value) * weights[column]) / weights[i]", weights=weights), 1)


def radius_of(algebra: Algebra, matrix: Csr, bound: float) -> float:
    """About the largest eigenvalue of a symmetric matrix, by Lanczos's method. It is from 1 to `bound`."""
    rows, diagonal, beside = matrix.shape[0], list[float](), [0.0]
    older = vector = _random(algebra, rows)
    for _ in range(_LANCZOS_STEPS):  # each vector is as long as the first
        formula = "row_sum(value * vector[column]) - beta * older[i]"
        image = algebra.per_row(matrix, formula, vector=vector, older=older, beta=beside[-1])
        formula = "vector[i] * vector[i], vector[i] * image[i], image[i] * image[i]"
        square, product, of_image = algebra.sums(rows, formula, vector=vector, image=image)
        diagonal.append(alpha := product / square)
        if not _EXHAUSTED < (rest := of_image / square - alpha * alpha) < math.inf:
            break
        beside.append(math.sqrt(rest))
        formula = "(image[i] - alpha * vector[i]) / beta"
        older, vector = vector, algebra.per_row(rows, formula, image=image, vector=vector, alpha=alpha, beta=beside[-1])
    if not np.isfinite(diagonal).all():
        return bound
    largest = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[1 : len(diagonal)], -1))[-1]
    return min(bound, max(1, _MARGIN * float(largest)))


def dense_inverse(matrix: Csr, masses: np.ndarray, within: float) -> np.ndarray:
    """The pseudo-inverse of a small matrix on the host, made positive if the matrix is symmetric.

    An eigenvalue counts as zero up to `within` times its vector's mass.
    """
    dense = in_scipy(matrix).toarray()
    is_symmetric = abs(dense - dense.T).max(initial=0) <= _SYMMETRIC_WITHIN
    noise = within * masses + len(dense) * np.finfo("float64").eps
    try:
        np.linalg.cholesky((dense + dense.T) / 2 - np.diag(_SAFELY_REGULAR * noise))
        return np.linalg.inv(dense)
    except np.linalg.LinAlgError:
        pass
    if is_symmetric:
        values, left = np.linalg.eigh(dense)
        right, is_rounded = left.T, (values < 0) & (-values < NEGATIVE_WITHIN * masses @ left**2)
        sizes = abs(values) * ~is_rounded
    else:
        left, sizes, right = np.linalg.svd(dense)
    return right.T / np.where(sizes > right**2 @ noise, sizes, np.inf) @ left.T
