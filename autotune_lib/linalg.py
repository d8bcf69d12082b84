"""Iterative solvers with SciPy's arguments, whose whole loop runs on the GPU that `b` is on.

`A` is a square `at.SparseMatrix`, or a SciPy, CuPy or torch sparse matrix. `b` and `x0` are [n], or [n, systems] for
several right-hand sides. `M` is "jacobi", or a matrix, operator or function that approximates the inverse of `A`.

Each returns `(x, info)`. `info` is 0 only if norm(b - A @ x) <= max(rtol * norm(b), atol). It is -1 after a breakdown,
and else the number of iterations after which the solve reached `maxiter` or stopped gaining. A solve that fails returns
the best x that it had.
"""

from collections.abc import Callable
from typing import Any

from autotune_lib.api.solve_arguments import square_matrix, task_of
from autotune_lib.api.solves import solve
from autotune_lib.api.sparse_matrix import is_compiling
from autotune_lib.gpu.arrays import is_tensor

__all__ = ["bicgstab", "cg", "gmres", "minres"]

Callback = Callable[[Any], Any] | None
_SYMMETRIC_WITHIN = 1e-6


def _solve(name: str, A: Any, b: Any, x0: Any, **settings: Any) -> tuple[Any, int]:
    if is_compiling():
        import torch

        return torch.compiler.disable(_solve)(name, A, b, x0, **settings)
    A = square_matrix(A, may_borrow=not is_tensor(b))  # a backward pass would come later
    return solve(A, b, x0, task_of(name, A.shape[0], **settings))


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

    `check` first makes sure on the host that `A` is symmetric, and `show` prints how the solve ended. A `shift`
    that is a torch tensor gets its gradient.

    >>> A = at.SparseMatrix.from_edges([0, 1], [0, 1], [2.0, -4.0])
    >>> at.linalg.minres(A, np.ones(2))
    (array([ 0.5 , -0.25]), 0)
    """
    if check:
        host = (A := square_matrix(A)).to_scipy()
        if host.nnz and abs(host - host.T).max() > _SYMMETRIC_WITHIN * abs(host).max():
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
