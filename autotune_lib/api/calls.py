"""The operations, and the calls that plan and explain them.

Operands come from CuPy, torch, PyCUDA or NumPy, and all have one type, dtype and device. So has the result, which is
computed on the current stream. Per-entry arrays are in the order in which the matrix's entries were given. With dense
operands of shape [n, heads, width] they are [nnz, heads].
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from autotune_lib.api import extensions
from autotune_lib.api.conversion import detached
from autotune_lib.api.following import Following, FollowingPlan, maker_like
from autotune_lib.api.solve_arguments import system_of, task_of
from autotune_lib.api.solves import SolvePlan
from autotune_lib.api.sparse_matrix import SparseMatrix
from autotune_lib.gpu.arrays import is_tensor, library_of
from autotune_lib.ops import PLANNED, operation_named
from autotune_lib.ops.attend import ATTENDED, USUAL_SLOPE
from autotune_lib.ops.solvers import SOLVERS
from autotune_lib.ops.sparse import SparseOperation
from autotune_lib.ops.spmm import Reduction
from autotune_lib.runtime.planning import fixed_plan
from autotune_lib.selection.explanation import Explanation

Array = TypeVar("Array")  # CuPy's, torch's, PyCUDA's or NumPy's


def _not_a_matrix(A: Any) -> TypeError:
    return TypeError(f"A is a {type(A).__name__}: wrap it once with at.SparseMatrix(A) and reuse that")


def _in_torch(A: SparseMatrix, out: Any, first: Any) -> Any:
    """Returns the torch versions of these calls, or None if `first` is not a tensor or `out` is given."""
    if not isinstance(A, SparseMatrix):
        raise _not_a_matrix(A)
    return extensions.load["torch_calls"]() if out is None and is_tensor(first) else None


def spmv(A: SparseMatrix, x: Array, alpha: float = 1.0, beta: float = 0.0, out: Array | None = None) -> Array:
    """Returns alpha * (A @ x) + beta * out, in float32 or float64. `x` is [cols], and `out` and the result are [rows].

    With beta = 0, what `out` held plays no part.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> at.spmv(A, np.array([1.0, 10.0]), alpha=2.0)
    array([42., 60.])
    """
    if not isinstance(A, SparseMatrix):
        raise _not_a_matrix(A)
    return A._spmv(x, alpha, beta, out)


def spmm(
    A: SparseMatrix, X: Array, values: Array | None = None, reduce: Reduction = "sum", out: Array | None = None
) -> Array:
    """Row i is the "sum", "mean", "max" or "min" of A[i, j] * X[j] over row i's entries, or zeros if it has none.

    `X` is [cols, width] or [cols, heads, width], and the result has `rows` in place of `cols`. `values`, which is
    [nnz] or [nnz, heads], takes the place of the matrix's values.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> at.spmm(A, np.array([[5.0], [1.0]]), reduce="min")
    array([[2.],
           [3.]])
    """
    if not isinstance(A, SparseMatrix):
        raise _not_a_matrix(A)
    return A._spmm(X, values, reduce, out)


def sddmm(A: SparseMatrix, Q: Array, K: Array, out: Array | None = None) -> Array:
    """The dot product of Q[i] and K[j] for each entry (i, j). The matrix's values play no part.

    `Q` is [rows, width], `K` is [cols, width] and the result is [nnz]. With an axis of heads in the middle of both,
    the result is [nnz, heads].

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> at.sddmm(A, np.array([[1.0], [2.0]]), np.array([[3.0], [4.0]]))
    array([3., 4., 8.])
    """
    if (operators := _in_torch(A, out, Q)) is not None:
        return operators.sddmm(A, Q, K)
    return A._ref().run("sddmm", (Q, K, out))


def softmax(A: SparseMatrix, s: Array, out: Array | None = None) -> Array:
    """The softmax of the scores `s`, which are [nnz] or [nnz, heads], over each row. A row of only -inf gives zeros.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> at.softmax(A, np.zeros(3))
    array([0.5, 0.5, 1. ])
    """
    if (operators := _in_torch(A, out, s)) is not None:
        return operators.softmax(A, s)
    return A._ref().run("softmax", (s, None, out), (1.0,))


def attention(
    A: SparseMatrix,
    Q: Array,
    K: Array,
    V: Array,
    scale: float | None = None,
    bias: Array | None = None,
    out: Array | None = None,
    *,
    dropout: float = 0.0,
    edges: Array | None = None,
) -> Array:
    """spmm(A, V, values=softmax(A, scale * sddmm(A, Q, K) + bias)). `scale` defaults to 1 / sqrt(Q's width).

    `Q` is [rows, width], `K` is [cols, width], `V` is [cols, value width] and `bias` is [nnz]. The result is
    [rows, value width]. Either none of them has an axis of heads after its first, or all do, though heads may share a
    bias. `edges`, which is [nnz, width] or [nnz, heads, width], is added to each entry's key and value. `dropout` is
    the share of the weights to drop, and needs torch tensors.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> at.attention(A, np.ones((2, 4)), np.ones((2, 4)), np.array([[2.0], [4.0]]))
    array([[3.],
           [4.]])
    """
    is_shared = bias is not None and getattr(bias, "ndim", 0) == 1 and getattr(Q, "ndim", 0) == 3
    if dropout or edges is not None or is_shared:
        factor = max(1, (getattr(Q, "shape", None) or (1,))[-1]) ** -0.5 if scale is None else scale
        return _attend(A, "dot", {"V": V, "Q": Q, "K": K, "bias": bias, "edges": edges}, factor, dropout, out)
    if (operators := _in_torch(A, out, Q)) is not None:
        return operators.attention(A, Q, K, V, scale, bias)
    return A._ref().run("attention", (Q, K, V, bias, out), (scale,))


def _attend(A: SparseMatrix, score: str, arrays: dict[str, Any], factor: Any, dropout: Any, out: Any = None) -> Any:
    if not isinstance(dropout, int | float) or not 0 <= dropout <= 1:
        raise ValueError(f"dropout is {dropout!r}: pass a number from 0 to 1")
    if (operators := _in_torch(A, out, arrays["V"])) is not None:
        return operators.attend(A, score, arrays, factor, dropout)
    if dropout:
        raise ValueError("dropout is drawn from torch's seed, so it needs torch tensors and no `out`")
    if missing := [name for name, array in arrays.items() if array is None and name not in ("bias", "edges")]:
        raise TypeError(f"{missing[0]} is None: pass an array")
    return A._ref().run("attend", (*map(arrays.get, ATTENDED), None, out), (factor, 0.0), score)


def gat(
    A: SparseMatrix,
    Q: Array,
    K: Array,
    V: Array,
    slope: float = USUAL_SLOPE,
    bias: Array | None = None,
    *,
    dropout: float = 0.0,
) -> Array:
    """Attention with GAT's additive score, leaky_relu(Q[i] + K[j] + bias, slope), for each entry (i, j).

    `Q` is [rows, heads], `K` is [cols, heads], `V` is [cols, heads, width] and `bias` is [nnz, heads] or [nnz]. The
    result is [rows, heads, width]. With one head, all may leave that axis out. `dropout` is as in `attention`.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1])
    >>> at.gat(A, np.ones(2), np.log([1.0, 3.0]), np.array([[4.0], [8.0]])).round(6)
    array([[7.],
           [8.]])
    """
    return _attend(A, "gat", {"V": V, "Q": Q, "K": K, "bias": bias}, slope, dropout)


def gatv2(
    A: SparseMatrix,
    Q: Array,
    V: Array,
    att: Array,
    slope: float = USUAL_SLOPE,
    bias: Array | None = None,
    *,
    dropout: float = 0.0,
    edges: Array | None = None,
) -> Array:
    """Attention with GATv2's score, att . leaky_relu(Q[i] + V[j] + edges, slope) + bias, for each entry (i, j).

    `Q` and the result are [rows, heads, width], `V` is [cols, heads, width], `att` is [heads, width], `edges` is
    [nnz, heads, width] and `bias` is [nnz, heads] or [nnz]. With one head, all may leave that axis out. `dropout` is as
    in `attention`.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1])
    >>> at.gatv2(A, np.ones((2, 1)), np.array([[1.0], [2.0]]), np.log([3.0])).round(6)
    array([[1.75],
           [2.  ]])
    """
    return _attend(A, "gatv2", {"V": V, "Q": Q, "att": att, "bias": bias, "edges": edges}, slope, dropout)


def gine(A: SparseMatrix, X: Array, edges: Array) -> Array:
    """Row i is the sum of relu(X[j] + edges[e]) over its entries e = (i, j). The messages are never stored.

    `X` is [cols, width], `edges` is [nnz, width] and the result is [rows, width]. The matrix's values play no part.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1])
    >>> at.gine(A, np.array([[1.0], [2.0]]), np.array([[1.0], [-5.0], [3.0]]))
    array([[2.],
           [5.]])
    """
    library_of(edges, "edges")
    if (operators := _in_torch(A, None, X)) is not None:
        return operators.gine(A, X, edges)
    return A._ref().run("gine", (X, edges, None))


def _reads_learned_values(operation: SparseOperation, A: SparseMatrix, inputs: Sequence[Any]) -> bool:
    if not isinstance(A, SparseMatrix):
        raise _not_a_matrix(A)
    return A._learned is not None and operation.reads_values and all(each is None for each in inputs[1:])


def _solve_plan(op: str, A: Any, b: Any, **settings: Any) -> SolvePlan:
    return SolvePlan(A := system_of(A), b, task_of(op, A.shape[0], **settings))


def plan(op: str, A: SparseMatrix, *operands: Any, **settings: Any) -> Any:
    """Chooses the kernel of `op` for operands like these now, and returns a plan that always uses it.

    It takes the inputs of `op`, and its `reduce` or `scale`. Call the plan as `op`, without A or `reduce`. For a solver
    it takes `b` and the solver's settings, and the plan takes `b` and optionally `x0`.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> X = np.ones((2, 8))
    >>> at.plan("spmm", A, X, reduce="mean")(X).shape
    (2, 8)
    """
    if op in SOLVERS:
        return _solve_plan(op, A, *operands, **settings)
    inputs, settings = (operation := operation_named(op, PLANNED)).planned(*operands, **settings)
    if not _reads_learned_values(operation, A, inputs):
        return fixed_plan(A._state, op, inputs, settings)
    like, others = maker_like(inputs[0]), inputs[1:]
    return FollowingPlan(Following(A, f"at.{op}", lambda now: fixed_plan(now._state, op, (like(), *others), settings)))


def explain(op: str, A: SparseMatrix, *operands: Any, **settings: Any) -> Explanation:
    """The kernel that `op` uses for these operands from now on, its parameters, the reason, and the expected gain.

    It takes the same arguments as `plan`. Like `plan`, it chooses a tuned kernel now, whatever the number of calls.

    >>> A = at.SparseMatrix.from_edges([0, 0, 1], [0, 1, 1], [1.0, 2.0, 3.0])
    >>> at.explain("spmv", A, np.ones(2)).kernel
    'scipy'
    """
    settings = {name: detached(each) for name, each in settings.items()}
    if op in SOLVERS:
        return _solve_plan(op, system_of(A)._constant(), *operands, **settings).explanation
    inputs, settings = (operation := operation_named(op, PLANNED)).planned(*operands, **settings)
    if _reads_learned_values(operation, A, inputs):
        if is_tensor(x := inputs[0]):
            op, inputs = "spmm", (x[:, None] if op == "spmv" else x, A._learned.for_spmm(x))
        else:
            A = A._constant()
    return fixed_plan(A._state, op, list(map(detached, inputs)), settings).explanation
