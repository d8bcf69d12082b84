"""Small systems, and what SciPy makes of them."""

import math

import numpy as np
import scipy.sparse
from scipy.sparse import linalg

import autotune_lib as at

METHODS = ["cg", "minres", "bicgstab", "gmres"]


def poisson(side, wind=0.0, spread=1.0):
    """On a square, with convection if there is `wind`. Rows and columns are scaled by up to `spread`."""
    line = scipy.sparse.diags_array([-1 - wind, 2.5, wind - 1], offsets=[-1, 0, 1], shape=(side, side))
    scales = scipy.sparse.diags_array(spread ** np.random.default_rng(0).random(side**2))
    return scipy.sparse.csr_array(scales @ scipy.sparse.kronsum(line, line) @ scales)


def chain(rows, low=-1.0, middle=2.0, high=-1.0, ends=None):
    matrix = scipy.sparse.diags_array([low, middle, high], offsets=[-1, 0, 1], shape=(rows, rows)).tolil()
    if ends is not None:
        matrix[0, 0] = matrix[-1, -1] = ends
    return matrix.tocsr()


def neumann(side):
    """On a square. Its null space is the constants."""
    return scipy.sparse.csr_array(scipy.sparse.kronsum(chain(side, ends=1.0), chain(side, ends=1.0)))


def suited(method, side=9, spread=1.0):
    return poisson(side, wind=0.4 * (method in ("bicgstab", "gmres")), spread=spread)


def right_side(rows, *systems):
    return np.random.default_rng(1).standard_normal((rows, *systems))


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def solve(method, matrix, b, *start, **settings):
    x, info = getattr(at.linalg, method)(matrix, b, *start, **settings)
    return host(x), info


def residual(matrix, x, b):
    size = abs(b).max(axis=0).astype("float64")
    b, x = b / size, x / size
    return (np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b, axis=0)).max()


def scipys_steps(method, matrix, b, rtol, **settings):
    """Its MINRES has another test, so that counts until the true residual is small enough."""
    seen = []
    if method == "minres":
        linalg.minres(matrix, b, rtol=0, callback=lambda x: seen.append(residual(matrix, x, b)), **settings)
        return 1 + np.flatnonzero(np.array(seen) <= rtol)[0]
    kind = {"callback_type": "pr_norm"} if method == "gmres" else {}
    assert getattr(linalg, method)(matrix, b, rtol=rtol, callback=seen.append, **kind, **settings)[1] == 0
    return len(seen)


def laplacian(weights, grounding=0):
    return scipy.sparse.csr_array(scipy.sparse.diags_array(weights.sum(axis=1) + grounding) - weights)


def diffusion(*sides, spread=10, is_fixed=True):
    """Finite volumes in a box, with a random coefficient from 1 / spread to spread on each face."""
    cells = np.arange(count := math.prod(sides), dtype="int32").reshape(sides)
    low, high = (np.concatenate([np.delete(cells, end, axis).ravel() for axis in range(len(sides))]) for end in (-1, 0))
    faces = scipy.sparse.csr_array(
        (spread ** np.random.default_rng(0).uniform(-1, 1, len(low)), (low, high)), (count, count)
    )
    faces = faces + faces.T
    return laplacian(faces, is_fixed * (2 * len(sides) - np.diff(faces.indptr)))
