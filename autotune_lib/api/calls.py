"""The operations, and the calls that plan and explain them.

Operands come from CuPy, torch, PyCUDA or NumPy, and all have one type, dtype and device. So has the result, which is
computed on the current stream. Per-entry arrays are in the order in which the matrix's entries were given. With dense
operands of shape [n, heads, width] they are [nnz, heads].
"""

from collections.abc import Sequence
from typing import Any

from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu.arrays import is_tensor
from autotune_lib.ops import operation_named
from autotune_lib.ops.sparse import SparseOperation
from autotune_lib.runtime.plan import Plan
from autotune_lib.selection.explanation import Explanation


def _checked(A: SparseMatrix) -> SparseMatrix:
    if not isinstance(A, SparseMatrix):
        raise TypeError(f"A is a {type(A).__name__}: wrap it once with at.SparseMatrix(A) and reuse that")
    return A


def _torch_calls() -> Any:
    import autotune_lib.integrations.torch_calls as torch_calls

    return torch_calls


def _operators(A: SparseMatrix, out: Any, first: Any, *others: Any) -> Any:
    """The calls that go through torch's operators, or None if this one need not, and so costs the host far less."""
    _checked(A)
    if out is not None or not is_tensor(first):
        return None
    torch_calls = _torch_calls()
    return torch_calls if torch_calls.are_needed(A, first, *others) else None


def spmv(A: SparseMatrix, x: Any, alpha: float = 1.0, beta: float = 0.0, out: Any = None) -> Any:
    """Returns alpha * (A @ x) + beta * out, in float32 or float64. With beta = 0, what `out` held is never read."""
    if (operators := _operators(A, out, x, alpha)) is not None:
        return operators.spmv(A, x, alpha, beta)
    if A._learned is not None:
        A._learned.refuse_lost_gradient(x)
        A = A._constant()
    return A._planner.plan("spmv", x)(x, alpha, beta, out)


def _with_values(A: SparseMatrix, X: Any, values: Any, reduce: str) -> tuple[SparseMatrix, Any]:
    """A matrix's learned values are passed as `values` are."""
    if values is not None or _checked(A)._learned is None:
        return A, values
    return (A, A._learned.beside(X, reduce)) if is_tensor(X) else (A._constant(), None)


def spmm(A: SparseMatrix, X: Any, values: Any = None, reduce: str = "sum", out: Any = None) -> Any:
    """Row i is the "sum", "mean" or "max" of A[i, j] * X[j] over row i's entries, or zeros if it has none.

    `values` takes the place of the matrix's values.
    """
    A, values = _with_values(A, X, values, reduce)
    if (operators := _operators(A, out, X, values)) is not None:
        return operators.spmm(A, X, values, reduce)
    return A._planner.plan("spmm", X, values, reduce=reduce)(X, values, out=out)


def sddmm(A: SparseMatrix, Q: Any, K: Any, out: Any = None) -> Any:
    """The dot product of Q[i] and K[j] for each entry (i, j). The matrix's values play no part."""
    if (operators := _operators(A, out, Q, K)) is not None:
        return operators.sddmm(A, Q, K)
    return A._planner.plan("sddmm", Q, K)(Q, K, out)


def softmax(A: SparseMatrix, s: Any, out: Any = None) -> Any:
    """The softmax of the per-entry scores `s` over each row. A row of only -inf gives zeros."""
    if (operators := _operators(A, out, s)) is not None:
        return operators.softmax(A, s)
    return A._planner.plan("softmax", s, None)(s, out)


def attention(
    A: SparseMatrix, Q: Any, K: Any, V: Any, scale: float | None = None, bias: Any = None, out: Any = None
) -> Any:
    """spmm(A, V, values=softmax(A, scale * sddmm(A, Q, K) + bias)). `scale` defaults to 1 / sqrt(Q's width)."""
    if (operators := _operators(A, out, Q, K, V, bias, scale)) is not None:
        return operators.attention(A, Q, K, V, scale, bias)
    return A._planner.plan("attention", Q, K, V, bias)(Q, K, V, scale, bias, out)


def _reads_learned_values(operation: SparseOperation, A: SparseMatrix, inputs: Sequence[Any]) -> bool:
    return _checked(A)._learned is not None and operation.reads_values and all(each is None for each in inputs[1:])


def plan(op: str, A: SparseMatrix, *operands: Any, **settings: Any) -> Plan:
    """Prepares the kernel for operands like these, and keeps to it. Call it as `op`, without A or `reduce`."""
    inputs, settings = (operation := operation_named(op)).planned(*operands, **settings)
    if _reads_learned_values(operation, A, inputs):
        raise ValueError(
            "the matrix's values require a gradient, which a plan does not give: "
            f"call at.{op}, or plan for A.with_values(values.detach())"
        )
    return A._planner.fixed_plan(op, inputs, settings)


def explain(op: str, A: SparseMatrix, *operands: Any, **settings: Any) -> Explanation:
    """The kernel that `op` now uses for these operands, its parameters, the reason, and the expected gain."""
    inputs, settings = (operation := operation_named(op)).planned(*operands, **settings)
    if _reads_learned_values(operation, A, inputs):
        if is_tensor(x := inputs[0]):
            op, inputs = "spmm", (x[:, None] if op == "spmv" else x, A._learned.beside(x))
        else:
            A = A._constant()
    settings = {name: _detached(each) for name, each in settings.items()}
    return A._planner.fixed_plan(op, list(map(_detached, inputs)), settings).explanation


def _detached(operand: Any) -> Any:
    return operand.detach() if is_tensor(operand) else operand
