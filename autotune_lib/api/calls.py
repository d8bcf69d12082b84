"""The operations, and the calls that plan and explain them.

Operands come from CuPy, torch, PyCUDA or NumPy, and all have one type, dtype and device. So has the result, which is
computed on the current stream. Per-entry arrays are in the order in which the matrix's entries were given. With dense
operands of shape [n, heads, width] they are [nnz, heads].
"""

from collections.abc import Callable
from typing import Any

from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.ops import operation_named
from autotune_lib.runtime.explanation import Explanation


def _checked(A: SparseMatrix) -> SparseMatrix:
    if not isinstance(A, SparseMatrix):
        raise TypeError(f"A is a {type(A).__name__}: wrap it once with at.SparseMatrix(A) and reuse that")
    return A


def _concerns_torch(first: Any, *others: Any) -> bool:
    """Whether to go through the custom operators. Without them a call costs the host far less."""
    if not hasattr(first, "requires_grad"):
        return False
    import torch

    if torch.compiler.is_compiling() or torch.are_deterministic_algorithms_enabled():
        return True
    is_tracked = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in (first, *others))
    return is_tracked or torch.is_autocast_enabled("cuda" if first.is_cuda else "cpu")


def _torch_calls() -> Any:
    from autotune_lib.integrations import torch_calls

    return torch_calls


def spmv(A: SparseMatrix, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
    """Returns alpha * (A @ x) + beta * out, in float32 or float64. With beta = 0, what `out` held is never read."""
    return _checked(A)._planner.plan("spmv", x)(x, alpha, beta, out)


def spmm(A: SparseMatrix, X: Any, values: Any = None, reduce: str = "sum", out: Any = None) -> Any:
    """Row i is the "sum", "mean" or "max" of A[i, j] * X[j] over row i's entries, or zeros if it has none.

    `values` takes the place of the matrix's values.
    """
    _checked(A)
    if (edges := A._edges) is not None and values is None and out is None and edges.takes(X, reduce):
        return edges.spmm(X, reduce == "mean")
    if out is None and _concerns_torch(X, values):
        return _torch_calls().spmm(A._handle, X, values, reduce)
    return A._planner.plan("spmm", X, values, reduce=reduce)(X, values, out=out)


def sddmm(A: SparseMatrix, Q: Any, K: Any, out: Any = None) -> Any:
    """The dot product of Q[i] and K[j] for each entry (i, j). The matrix's values play no part."""
    _checked(A)
    if out is None and _concerns_torch(Q, K):
        return _torch_calls().sddmm(A._handle, Q, K)
    return A._planner.plan("sddmm", Q, K)(Q, K, out)


def softmax(A: SparseMatrix, s: Any, out: Any = None) -> Any:
    """The softmax of the per-entry scores `s` over each row. A row of only -inf gives zeros."""
    _checked(A)
    if out is None and _concerns_torch(s):
        return _torch_calls().softmax(A._handle, s)
    return A._planner.plan("softmax", s, None)(s, out)


def attention(
    A: SparseMatrix, Q: Any, K: Any, V: Any, scale: float | None = None, bias: Any = None, out: Any = None
) -> Any:
    """spmm(A, V, values=softmax(A, scale * sddmm(A, Q, K) + bias)). `scale` defaults to 1 / sqrt(Q's width)."""
    _checked(A)
    if out is None and _concerns_torch(Q, K, V, bias, scale):
        return _torch_calls().attention(A._handle, Q, K, V, scale, bias)
    return A._planner.plan("attention", Q, K, V, bias)(Q, K, V, scale, bias, out)


_PLANS: dict[str, Callable[..., Any]] = {
    "spmv": lambda make, x: make("spmv", x),
    "spmm": lambda make, X, values=None, reduce="sum": make("spmm", X, values, reduce=reduce),
    "sddmm": lambda make, Q, K: make("sddmm", Q, K),
    "softmax": lambda make, s: make("softmax", s, None),
    "attention": lambda make, Q, K, V, scale=None, bias=None: make("attention", Q, K, V, bias)._with_scale(scale),
}


def plan(op: str, A: SparseMatrix, *operands: Any, **settings: Any) -> Any:
    """Prepares the kernel for operands like these, and keeps to it. Call it as `op`, without A or `reduce`."""
    return _PLANS[operation_named(op).name](_checked(A)._planner.fixed_plan, *operands, **settings)


def explain(op: str, A: SparseMatrix, *operands: Any, **settings: Any) -> Explanation:
    """The kernel that `op` now uses for these operands, its parameters, the reason, and the expected gain."""
    return _PLANS[operation_named(op).name](_checked(A)._planner.plan, *operands, **settings).explanation
