"""The symmetry and the largest eigenvalue of a level, and the inverse of the last one."""

import numpy as np

from autotune_lib.matrix.csr import Csr, to_host
from autotune_lib.matrix.hashing import random_values
from autotune_lib.multigrid.algebra import Algebra, in_scipy, magnitudes

_LANCZOS_STEPS, _MARGIN = 10, 1.05
_SAFELY_REGULAR = 1000  # times the size of an eigenvalue that counts as zero
_SYMMETRIC_WITHIN, _SKEW = 1e-6, 1e-4


def looks_symmetric(algebra: Algebra, matrix: Csr) -> bool:
    one, other = random_values(algebra.xp, 2 * matrix.shape[0], "symmetry").reshape(2, -1)
    terms = other * algebra.times(matrix, one)
    return bool(abs((terms - one * algebra.times(matrix, other)).sum()) ** 2 <= _SKEW**2 * (terms * terms).sum())


def radius_bound(algebra: Algebra, matrix: Csr, products: int) -> float:
    """A bound on the eigenvalues' magnitudes. With one product it is Gershgorin's, and each further one tightens it."""
    sizes = magnitudes(matrix)
    image = ratios = algebra.times(sizes)
    for _ in range(products - 1):
        image = algebra.times(sizes, weights := image + 1)
        ratios = image / weights
    return max(float(ratios.max()), 1)


def radius_of(algebra: Algebra, matrix: Csr, bound: float) -> float:
    """About the largest eigenvalue of a matrix with a unit diagonal, by Lanczos's method. It is at most `bound`."""
    vector, older = random_values(algebra.xp, matrix.shape[0], "lanczos"), None
    squares, products = [], []
    for _ in range(_LANCZOS_STEPS):  # the vectors are not normalised
        image = algebra.times(matrix, vector)
        squares.append((vector * vector).sum())
        products.append((vector * image).sum() / squares[-1])
        image -= products[-1] * vector
        if older is not None:
            image -= squares[-1] / squares[-2] * older
        older, vector = vector, image
    diagonal, lengths = to_host(algebra.xp.stack(products + squares)).reshape(2, -1)
    tridiagonal = np.diag(diagonal) + np.diag(np.sqrt(lengths[1:] / lengths[:-1]), -1)
    if not np.isfinite(tridiagonal).all():
        return bound
    return min(bound, max(1, _MARGIN * float(np.linalg.eigvalsh(tridiagonal)[-1])))


def dense_inverse(matrix: Csr, noise: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of a small matrix on the host, made positive if the matrix is symmetric.

    `noise` is how far rounding may have moved each entry of the diagonal.
    """
    dense = in_scipy(matrix).toarray()
    is_symmetric = abs(dense - dense.T).max() <= _SYMMETRIC_WITHIN
    noise = noise + len(dense) * np.finfo("float64").eps
    try:
        np.linalg.cholesky((dense + dense.T) / 2 - np.diag(_SAFELY_REGULAR * noise))
        return np.linalg.inv(dense)
    except np.linalg.LinAlgError:
        pass
    if is_symmetric:
        sizes, left = np.linalg.eigh(dense)
        sizes, right = abs(sizes), left.T
    else:
        left, sizes, right = np.linalg.svd(dense)
    return right.T / np.where(sizes > right**2 @ noise, sizes, np.inf) @ left.T
