"""The steps of CG with our multigrid, and with PyAMG's smoothed aggregation and our smoother. Both run on the host."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyamg
import scipy.sparse

import autotune_lib as at
from autotune_lib.multigrid.hierarchy import DENSE_ROWS
from autotune_lib.solvers.cycle import chebyshev_weights
from benchmarks.left_out import Line
from benchmarks.multigrid.systems import SYSTEMS, System
from benchmarks.solves import RTOL

_COMPARED = ("2048^2, varying", "road-COL's Laplacian", "160^3, varying", "elasticity")


def _smooth(inverse: np.ndarray, weights: Sequence[float], matrix: Any, x: np.ndarray, b: np.ndarray) -> None:
    for weight in weights:
        x += weight * inverse * (b - matrix @ x)


def _pyamgs(system: System) -> Any:
    """It has its default settings, but is told the blocks of elasticity, and that a singular system is so."""
    matrix, _, modes = system
    given, width = (matrix, 1) if modes is None else (matrix.tobsr((3, 3)), modes.shape[1])
    np.random.seed(0)  # for its estimates of eigenvalues
    solver = pyamg.smoothed_aggregation_solver(
        given, modes, max_coarse=DENSE_ROWS // width, coarse_solver=("pinv", {"rtol": 1e-10})
    )
    for level in solver.levels[:-1]:
        inverse = 1 / level.A.diagonal()
        radius = 1.05 * pyamg.util.linalg.approximate_spectral_radius(scipy.sparse.diags_array(inverse) @ level.A)
        level.presmoother = level.postsmoother = partial(_smooth, inverse, chebyshev_weights(radius, True))
    return solver.aspreconditioner()


def _steps(system: System, M: Any) -> int:
    steps = list[None]()
    if at.linalg.cg(system.matrix, system.b, rtol=RTOL, M=M, callback=lambda _: steps.append(None))[1]:
        raise ValueError("a solve has not converged")
    return len(steps)


def measure(folder: Path, names: Sequence[str]) -> Iterator[Line]:
    for name in names or _COMPARED:
        system = SYSTEMS[name](np, folder)
        ours, theirs = _steps(system, at.linalg.multigrid(system.matrix, system.modes)), _steps(system, _pyamgs(system))
        yield {"matrix": name, "steps": ours, "pyamg_steps": theirs, "pyamg": pyamg.__version__, "origin": "measured"}
