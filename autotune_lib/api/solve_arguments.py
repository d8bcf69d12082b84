"""Checks the arguments of a solver, and turns them into a task."""

import math
from numbers import Integral, Real
from typing import Any

from autotune_lib.api import conversion
from autotune_lib.api.sparse_matrix import SparseMatrix, of_stored
from autotune_lib.api.stored_matrix import StoredMatrix
from autotune_lib.gpu.arrays import is_tensor, known_library, library_of
from autotune_lib.ops.solvers import MOST_TOTALS, SOLVERS
from autotune_lib.runtime.checks import check_library, place_name
from autotune_lib.runtime.state import MatrixState
from autotune_lib.solvers.task import Task, Watched

USUAL_RESTART, LONGEST_RESTART = 20, MOST_TOTALS - 2
_WATCHED: dict[str | None, Watched] = {"x": "cycle", "pr_norm": "norm", "legacy": "norm", None: "norm"}


def _is_sparse(matrix: Any) -> bool:
    return (
        isinstance(matrix, SparseMatrix) or hasattr(matrix, "tocoo") or "sparse" in str(getattr(matrix, "layout", ""))
    )


def square_matrix(A: Any, may_borrow: bool = False) -> SparseMatrix:
    """Checks that `A` is sparse and square, and returns it as a SparseMatrix.

    `conversion.convert` explains `may_borrow`.
    """
    if not _is_sparse(A):
        raise TypeError(
            f"A is a {type(A).__name__}: pass an at.SparseMatrix, or a SciPy, CuPy or torch sparse matrix. "
            "A dense array or an operator needs the solvers of SciPy or CuPy"
        )
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"A has shape {tuple(A.shape)}: a solve needs a square matrix")
    if may_borrow and hasattr(A, "tocoo"):
        return of_stored(StoredMatrix.of_state(MatrixState(conversion.convert(A, may_borrow))))
    return A if isinstance(A, SparseMatrix) else SparseMatrix(A)


def _real(name: str, value: Any, least: float = 0) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real) or not math.isfinite(value) or float(value) < least:
        raise ValueError(f"{name} is {value!r}: pass a finite number" + " that is not negative" * (least == 0))
    return float(value)


def _whole(name: str, value: Any, default: int) -> int:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise ValueError(f"{name} is {value!r}: pass a positive whole number, or None")
    return max(1, default) if value is None else min(int(value), 2**53)


class _Preconditioner:
    """A user's M, as a function of one vector."""

    def __init__(self, M: Any, rows: int) -> None:
        if tuple(getattr(M, "shape", (rows, rows))) != (rows, rows):
            raise ValueError(f"M has shape {tuple(M.shape)}: it must have the shape of A, {(rows, rows)}")
        self._m, self._rows = (M := square_matrix(M) if _is_sparse(M) else M), rows
        self.apply = M.__matmul__ if known_library(M) else getattr(M, "matvec", M)
        if not callable(self.apply):
            given = repr(M) if isinstance(M, str) else f"a {type(M).__name__}"
            raise ValueError(f'M is {given}: pass "jacobi", a matrix, an operator or a function')

    @property
    def T(self) -> "_Preconditioner | None":
        """The transposed preconditioner, or None if M has neither `T` nor `rmatvec`."""
        transposed = self._m.T if hasattr(self._m, "T") else getattr(self._m, "rmatvec", None)
        return None if transposed is None else _Preconditioner(transposed, self._rows)

    def __call__(self, vector: Any) -> Any:
        library, rows = library_of(vector, "b"), self._rows
        check_library(library, result := self.apply(vector), "M's result")
        view, place = (
            library.view(result := result.detach() if is_tensor(result) else result),
            library.view(vector).device,
        )
        if tuple(view.shape) not in ((rows,), (rows, 1)) or view.device != place or "float" not in str(view.dtype):
            raise ValueError(
                f"M's result is {view.dtype} of shape {tuple(view.shape)} on {place_name(view.device)}: "
                f"it must be {rows} real floats on {place_name(place)}"
            )
        return result if len(view.shape) == 1 else result[:, 0]


def task_of(
    name: str,
    rows: int,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    shift: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
    callback: Any = None,
    callback_type: Any = None,
) -> Task:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback is a {type(callback).__name__}: pass a function")
    for setting, is_given, owners in (("shift", shift, "minres"), ("restart", restart or callback_type, "gmres")):
        if name != owners and is_given:
            raise TypeError(f"{name} takes no {setting}")
    method = SOLVERS[name]
    most = _whole("maxiter", maxiter, usual := method.steps_each_row * rows)
    task = Task(
        method,
        _real("rtol", rtol),
        _real("atol", atol),
        most,
        shift=_real("shift", shift, -math.inf),
        callback=callback,
        leeway=method.leeway if most < usual else 1,
        shift_tensor=shift if is_tensor(shift) else None,
    )
    if isinstance(M, str) and M == "jacobi":
        task = task._replace(preconditioner="jacobi")
    elif M is not None:
        task = task._replace(preconditioner="other", precondition=_Preconditioner(M, rows))
    if name != "gmres":
        return task
    if (restart := min(_whole("restart", restart, USUAL_RESTART), max(1, rows))) > LONGEST_RESTART:
        raise ValueError(f"restart is {restart:,}: the limit is {LONGEST_RESTART:,}")
    if callback_type not in _WATCHED:
        raise ValueError(f'callback_type is {callback_type!r}: pass "x", "pr_norm" or "legacy"')
    task = task._replace(restart=restart, watched=_WATCHED[callback_type] if callback else "cycle")
    counts_steps = callback and callback_type in ("legacy", None)
    return task if counts_steps else task._replace(most_steps=most * restart, counted_steps=restart)
