"""Iterative solvers with SciPy's arguments, whose whole loop runs on the GPU that `b` is on.

`A` is a square sparse or dense matrix, or an operator. `b` and `x0` are [n], or [n, systems] for several right-hand
sides. `M` is "jacobi", "amg", "auto", or a matrix, operator or function that approximates the inverse of `A`.

Each returns `(x, info)`. `info` is 0 only if norm(b - A @ x) <= max(rtol * norm(b), atol). It is -1 after a breakdown,
and else the number of iterations after which the solve reached `maxiter` or stopped gaining. A solve that fails returns
the best x that it had.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotune_lib.api import complex_solves, extensions
from autotune_lib.api.conversion import detached
from autotune_lib.api.operators import is_complex
from autotune_lib.api.preconditioners import VCycle, assembled, checked_modes, home_of
from autotune_lib.api.solve_arguments import Applied, system_of, task_of
from autotune_lib.api.solves import solve
from autotune_lib.api.sparse_matrix import SparseMatrix, is_compiling
from autotune_lib.api.systems import System
from autotune_lib.gpu.arrays import HOST, copied_like, is_tensor, known_library, to_numpy

__all__ = ["bicgstab", "cg", "gmres", "minres", "multigrid"]

Callback = Callable[[Any], Any] | None
_SYMMETRIC_WITHIN, _PROBED_WITHIN = 1e-6, 1e-4


def _solve(name: str, A: Any, b: Any, x0: Any, **settings: Any) -> tuple[Any, int]:
    if is_compiling():
        import torch

        return torch.compiler.disable(_solve)(name, A, b, x0, **settings)
    b = np.asarray(b) if isinstance(b, list | tuple) else b
    if is_complex(A) or is_complex(b) or is_complex(x0) or is_complex(settings["M"]):
        return complex_solves.solve(name, A, b, x0, settings)
    A = system_of(A, b, settings["M"], may_borrow=not is_tensor(b))  # a backward pass would come later
    return solve(A, b, x0, task_of(name, A.shape[0], **settings))


def _is_symmetric(A: System, b: Any) -> bool:
    """A matrix is compared with its transpose, and an operator is tried on two random vectors."""
    if isinstance(A, SparseMatrix):
        host = A.to_scipy()
        return not host.nnz or not abs(host - host.T).max() > _SYMMETRIC_WITHIN * abs(host).max()
    like = detached(b) if known_library(b) else np.asarray(b)
    dtype = "float32" if "float32" in str(like.dtype) else "float64"
    one, other = np.random.default_rng(0).standard_normal((2, A.shape[0])).astype(dtype)
    images = [to_numpy(Applied(A, "A")(copied_like(each, like))) for each in (one, other)]
    return not abs(other @ images[0] - one @ images[1]) > _PROBED_WITHIN * np.linalg.norm(images[0])


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
) -> tuple[Any, int]:
    """Conjugate gradients, for a symmetric `A` that is positive or negative definite. `callback` gets each step's x.

    >>> A = at.SparseMatrix.from_edges([0, 1], [0, 1], [2.0, 4.0])
    >>> at.linalg.cg(A, np.ones(2), M="jacobi")
    (array([0.5 , 0.25]), 0)
    """
    return _solve("cg", A, b, x0, rtol=rtol, atol=atol, maxiter=maxiter, M=M, callback=callback)


def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    shift: Any = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    show: bool = False,
    check: bool = False,
) -> tuple[Any, int]:
    """MINRES for (A - shift * I) x = b, where `A` is symmetric and may be indefinite. `M` must be positive definite.

    `check` first makes sure that `A` is symmetric, and `show` prints how the solve ended. A `shift` that is a torch
    tensor gets its gradient.

    >>> A = at.SparseMatrix.from_edges([0, 1], [0, 1], [2.0, -4.0])
    >>> at.linalg.minres(A, np.ones(2))
    (array([ 0.5 , -0.25]), 0)
    """
    if check and not is_complex(A) and not _is_symmetric(A := system_of(A, b, M), b):
        raise ValueError("A is not symmetric: use bicgstab or gmres")
    x, info = _solve("minres", A, b, x0, rtol=rtol, shift=shift, maxiter=maxiter, M=M, callback=callback)
    if show:
        print(f"minres ended with info {info}")
    return x, info


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
) -> tuple[Any, int]:
    """BiCGSTAB, for any `A`. `callback` gets each step's x.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [2.0, 1.0, 4.0])
    >>> at.linalg.bicgstab(A, np.array([3.0, 4.0]))
    (array([1., 1.]), 0)
    """
    return _solve("bicgstab", A, b, x0, rtol=rtol, atol=atol, maxiter=maxiter, M=M, callback=callback)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    callback_type: str | None = None,
) -> tuple[Any, int]:
    """GMRES, for any `A`. It restarts after `restart` steps, by default 20, and `maxiter` counts those cycles.

    With `callback_type="x"`, `callback` gets each cycle's x, and with "pr_norm" each step's relative residual. "legacy"
    is the default. It is like "pr_norm", but with a callback it makes `maxiter` count steps.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [2.0, 1.0, 4.0])
    >>> at.linalg.gmres(A, np.array([3.0, 4.0]))
    (array([1., 1.]), 0)
    """
    settings = {"restart": restart, "maxiter": maxiter, "M": M, "callback": callback, "callback_type": callback_type}
    return _solve("gmres", A, b, x0, rtol=rtol, atol=atol, **settings)


def multigrid(A: Any, near_nullspace: Any = None) -> Any:
    """A V-cycle of smoothed aggregation, to pass as `M` to these solvers or to those of CuPy and SciPy.

    `near_nullspace` is [n] or [n, modes], such as the rigid-body modes of elasticity. The result's `with_values` takes
    a matrix with the same entries, or their new values, and keeps the aggregates. Printing it lists the levels.

    >>> A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(1000, 1000))
    >>> M = at.linalg.multigrid(A)
    >>> at.linalg.cg(2 * A, np.ones(1000), M=M.with_values(2 * A))[1]
    0
    """
    if not hasattr(A, "shape") or is_complex(A):
        raise TypeError(f"A is a {'complex ' * is_complex(A)}{type(A).__name__}: multigrid needs a real matrix")
    if not isinstance(matrix := system_of(A), SparseMatrix):
        matrix = assembled(matrix, home_of(matrix))
    modes = None if near_nullspace is None else checked_modes(near_nullspace, matrix.shape[0])
    if (cycle := VCycle(matrix._constant(), modes)).home != HOST:
        cycle.cycle(cycle.home)
    return extensions.load["linear_operator"]().Multigrid(cycle)
