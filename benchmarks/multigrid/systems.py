"""The linear systems of the studies."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import autotune_lib as at
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.generators import Stencil
from autotune_lib.matrix.hashing import mix, random_values

_LAME, _SHEAR = 0.577, 0.385  # Young's modulus 1, and Poisson's ratio 0.3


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


class System(NamedTuple):
    matrix: Any  # in CSR, from SciPy or CuPy
    b: Array
    modes: Array | None = None


def _sparse(xp: ModuleType) -> ModuleType:
    return import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")


def _moved(xp: ModuleType, matrix: scipy.sparse.sparray) -> Any:
    matrix = scipy.sparse.csr_matrix(matrix, dtype="float64")
    return _sparse(xp).csr_matrix(matrix)


def _diffusion(points: Any, side: int, spread: float, xp: ModuleType, _: Path) -> System:
    """Finite volumes with a fixed boundary, and a random coefficient from 1 / spread to spread on each face."""
    grid = Stencil(generate="stencil", points=points, side=side).build(xp)
    rows, columns = grid.entry_rows(), grid.indices
    faces = (xp.minimum(rows, columns).astype("uint64") << np.uint64(32)) + xp.maximum(rows, columns).astype("uint64")
    flows = spread ** (mix(faces) / 2.0**63 - 1) * (rows != columns)
    matrix = _sparse(xp).csr_matrix((-flows, columns, grid.indptr), grid.shape)
    matrix.data[rows == columns] = points - grid.row_lengths() - matrix @ (ones := xp.ones(grid.shape[0]))
    return System(matrix, ones)


def _of_file(name: str, folder: Path) -> scipy.sparse.csr_array:
    if not (files := sorted(folder.glob(f"{name}.mtx*"))):
        raise ValueError(f"{folder} has no Matrix Market file of {name}")
    return at.load(files[0]).to_scipy()


def _as_it_is(name: str, xp: ModuleType, folder: Path) -> System:
    return System(matrix := _moved(xp, _of_file(name, folder)), xp.ones(matrix.shape[0]))


def _laplacian(name: str, xp: ModuleType, folder: Path) -> System:
    """Of the connected graph without its weights. It is singular, and b is random with a mean of 0."""
    links = scipy.sparse.triu(abs(graph := _of_file(name, folder)) + abs(graph.T), 1).sign()
    links, b = links + links.T, random_values(xp, graph.shape[0], "b")
    return System(_moved(xp, scipy.sparse.diags_array(links.sum(axis=1)) - links), b - b.mean())


def _elastic(xp: ModuleType, _: Path) -> System:
    matrix, modes = elasticity(64, 32, 32)
    return System(_moved(xp, matrix), xp.ones(len(modes)), xp.asarray(modes))


SYSTEMS: dict[str, Callable[[ModuleType, Path], System]] = {
    "2048^2, varying": partial(_diffusion, 5, 2048, 10),
    "road-COL's Laplacian": partial(_laplacian, "road-COL"),
    "160^3, varying": partial(_diffusion, 7, 160, 10),
    "144^3, Poisson": partial(_diffusion, 7, 144, 1),
    "elasticity": _elastic,
    "64^3, varying": partial(_diffusion, 7, 64, 10),
    **{name: partial(_as_it_is, name) for name in ("apache1", "bcsstk16", "bodyy6")},
    "345^3, varying": partial(_diffusion, 7, 345, 10),
}
