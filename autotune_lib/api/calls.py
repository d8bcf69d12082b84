"""The operations, and the calls that plan and explain them."""

from typing import Any

from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.planner import Planner
from autotune_lib.runtime.spmv_plan import SpmvPlan


def _planner(A: SparseMatrix) -> Planner:
    if not isinstance(A, SparseMatrix):
        raise TypeError(f"A is a {type(A).__name__}: wrap it once with at.SparseMatrix(A) and reuse that")
    return A._planner


def spmv(A: SparseMatrix, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
    """Returns alpha * (A @ x) + beta * out, written into `out` if that is given.

    x is a float32 or float64 vector from CuPy, torch, PyCUDA or NumPy. The result has its type, dtype and device,
    and is computed on the current stream. With beta = 0, what `out` held is never read.
    """
    return _planner(A).plan("spmv", x)(x, alpha, beta, out)


def plan(op: str, A: SparseMatrix, x: Any) -> SpmvPlan:
    """Chooses and prepares the kernel for operands like `x`. The result is called as `op` is, without A."""
    return _planner(A).plan(op, x)


def explain(op: str, A: SparseMatrix, x: Any) -> Explanation:
    """The kernel that `op` uses for these operands, its parameters, the reason, and the expected gain."""
    return plan(op, A, x).explanation
