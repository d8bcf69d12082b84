"""Linear systems from partial differential equations, in SciPy."""

import itertools
import math

import numpy as np
import scipy.sparse

_LAME, _SHEAR = 0.577, 0.385  # Young's modulus 1, and Poisson's ratio 0.3


def laplacian(weights: scipy.sparse.sparray, grounding: np.ndarray | float = 0) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(scipy.sparse.diags_array(weights.sum(axis=1) + grounding) - weights)


def diffusion(*sides: int, spread: float = 10, is_fixed: bool = True) -> scipy.sparse.csr_array:
    """Finite volumes in a box, with a random coefficient from 1 / spread to spread on each face."""
    cells = np.arange(count := math.prod(sides), dtype="int32").reshape(sides)
    low, high = (np.concatenate([np.delete(cells, end, axis).ravel() for axis in range(len(sides))]) for end in (-1, 0))
    faces = scipy.sparse.csr_array(
        (spread ** np.random.default_rng(0).uniform(-1, 1, len(low)), (low, high)), (count, count)
    )
    faces = faces + faces.T
    return laplacian(faces, is_fixed * (2 * len(sides) - np.diff(faces.indptr)))


def elasticity(*sides: int, is_fixed: bool = True) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Trilinear elements between so many nodes on three sides, clamped at one end. Also gives the rigid-body modes."""
    corners, element = np.array(list(itertools.product((0, 1), repeat=3))), np.zeros((8, 3, 8, 3))
    for point in itertools.product(0.5 + np.array([-0.5, 0.5]) / math.sqrt(3), repeat=3):
        shares = np.where(corners, point, 1 - np.array(point))
        slopes = (2 * corners - 1) * shares.prod(axis=1, keepdims=True) / shares
        pairs = np.einsum("ai,bj->aibj", slopes, slopes) / 8
        element += _LAME * pairs + _SHEAR * (pairs.swapaxes(1, 3) + np.einsum("akbk,ij->aibj", pairs, np.eye(3)))
    nodes = np.arange(math.prod(sides), dtype="int32").reshape(sides)
    of_cells = nodes[:-1, :-1, :-1].reshape(-1, 1) + nodes[tuple(corners.T)]
    unknowns = (3 * of_cells[:, :, None] + np.arange(3, dtype="int32")).reshape(-1, 24)
    places = np.repeat(unknowns, 24, axis=1).ravel(), np.tile(unknowns, 24).ravel()
    matrix = scipy.sparse.coo_array((np.tile(element.ravel(), len(unknowns)), places)).tocsr()
    positions = np.indices(sides).reshape(3, -1).T
    moves = [
        *(np.broadcast_to(axis, positions.shape) for axis in np.eye(3)),
        *(np.cross(a, positions) for a in np.eye(3)),
    ]
    clamped = 3 * sides[1] * sides[2] * is_fixed
    return matrix[clamped:][:, clamped:], np.stack([each.ravel() for each in moves], axis=1)[clamped:]
