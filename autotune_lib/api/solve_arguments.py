"""Checks the arguments of a solver, and turns them into a task."""

import math
import sys
from numbers import Integral, Real
from typing import Any

import numpy as np

from autotune_lib.api import conversion
from autotune_lib.api.operators import OfMatrix, Operator, is_sparse, operator_of
from autotune_lib.api.sparse_matrix import SparseMatrix, of_state
from autotune_lib.gpu.arrays import is_tensor, known_library, library_of
from autotune_lib.ops.solvers import MOST_TOTALS, SOLVERS
from autotune_lib.runtime.checks import check_library, place_name
from autotune_lib.runtime.state import MatrixState
from autotune_lib.solvers.task import Task, Watched

USUAL_RESTART, LONGEST_RESTART = 20, MOST_TOTALS - 2
_MOST_CONVERTED_ROWS = 4096
_WATCHED: dict[str | None, Watched] = {"x": "cycle", "pr_norm": "norm", "legacy": "norm", None: "norm"}


def _of_sparse(matrix: Any, may_borrow: bool) -> SparseMatrix:
    if may_borrow and hasattr(matrix, "tocoo"):
        return of_state(MatrixState(conversion.convert(matrix, may_borrow)))
    return matrix if isinstance(matrix, SparseMatrix) else SparseMatrix(matrix)


def _of_dense(A: Any) -> SparseMatrix:
    """A tensor that requires a gradient keeps its zeros, which have one too."""
    A = np.asarray(A) if isinstance(A, np.matrix) else A
    is_entry = (A != 0) | getattr(A, "requires_grad", False)
    rows, cols = is_entry.nonzero(as_tuple=True) if is_tensor(A) else is_entry.nonzero()
    return SparseMatrix.from_edges(rows, cols, A[rows, cols], tuple(A.shape))


def system_of(A: Any, b: Any = None, M: Any = None, may_borrow: bool = False) -> SparseMatrix | Operator:
    """Checks that `A` is square, and returns it as a matrix or else as an operator.

    `conversion.convert` explains `may_borrow`.
    """
    shape = tuple(A.shape) if hasattr(A, "shape") else np.shape(b)[:1] * 2
    if not (hasattr(A, "shape") or callable(A)):
        raise TypeError(f"A is a {type(A).__name__}: pass a sparse or dense matrix, an operator or a function")
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"A has shape {shape}: a solve needs a square matrix")
    if is_sparse(A):
        return _of_sparse(A, may_borrow)
    if library := known_library(A):
        # Its own library multiplies a large dense matrix faster, and without a copy.
        is_alike = known_library(b) is library and (A.dtype, A.device) == (b.dtype, b.device)
        if shape[0] <= _MOST_CONVERTED_ROWS or isinstance(M, str) or not is_alike:
            return _of_dense(A)
    return operator_of(A, shape, "A")


def _real(name: str, value: Any, least: float = 0) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real) or not math.isfinite(value) or float(value) < least:
        raise ValueError(f"{name} is {value!r}: pass a finite number" + " that is not negative" * (least == 0))
    return float(value)


def _tolerance(name: str, value: Any) -> float:
    return sys.float_info.max if isinstance(value, Real) and value == math.inf else _real(name, value)


def _whole(name: str, value: Any, default: int) -> int:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise ValueError(f"{name} is {value!r}: pass a positive whole number, or None")
    return max(1, default) if value is None else min(int(value), 2**53)


class Applied:
    """An operator of a solve, as a function of one vector whose result is checked."""

    def __init__(self, operator: Operator, name: str) -> None:
        self.operator, self._name = operator, name

    def __call__(self, vector: Any) -> Any:
        library, rows = library_of(vector, "b"), self.operator.shape[0]
        check_library(library, result := self.operator @ vector, f"{self._name}'s result")
        result = conversion.detached(result)
        view, place = library.view(result), library.view(vector).device
        if view.device != place or "float" not in str(view.dtype):
            raise ValueError(
                f"{self._name}'s result is {view.dtype} on {place_name(view.device)}: "
                f"it must be {rows} real floats on {place_name(place)}"
            )
        return result


def _preconditioner(M: Any, rows: int) -> Applied:
    if tuple(getattr(M, "shape", (rows, rows))) != (rows, rows):
        raise ValueError(f"M has shape {tuple(M.shape)}: it must have the shape of A, {(rows, rows)}")
    if getattr(M, "format", "") == "dia" and M.data.shape == (1, rows) and M.offsets.tolist() == [0]:
        M = conversion.diagonal_matrix(M.data[0])  # which is much quicker than its own `tocoo`
        return Applied(OfMatrix(of_state(MatrixState(M))), "M")
    return Applied(operator_of(M, (rows, rows), "M"), "M")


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
    owned = ("shift", shift, "minres"), ("restart", restart, "gmres"), ("callback_type", callback_type, "gmres")
    for setting, is_given, owner in owned:
        if name != owner and is_given:
            raise TypeError(f"{name} takes no {setting}")
    method = SOLVERS[name]
    most = _whole("maxiter", maxiter, usual := method.steps_each_row * rows)
    task = Task(
        method,
        _tolerance("rtol", rtol),
        _tolerance("atol", atol),
        most,
        shift=_real("shift", shift, -math.inf),
        callback=callback,
        leeway=method.leeway if most < usual else 1,
        shift_tensor=shift if is_tensor(shift) else None,
    )
    if isinstance(M, str) and M == "jacobi":
        task = task._replace(preconditioner="jacobi")
    elif isinstance(M, str) and M in ("amg", "auto"):
        task = task._replace(preconditioner="other", multigrid=M)
    elif M is not None:
        task = task._replace(preconditioner="other", precondition=_preconditioner(M, rows))
    if name != "gmres":
        return task
    if (restart := min(_whole("restart", restart, USUAL_RESTART), max(1, rows))) > LONGEST_RESTART:
        raise ValueError(f"restart is {restart:,}: the limit is {LONGEST_RESTART:,}")
    if callback_type not in _WATCHED:
        raise ValueError(f'callback_type is {callback_type!r}: pass "x", "pr_norm" or "legacy"')
    task = task._replace(restart=restart, watched=_WATCHED[callback_type] if callback else "cycle")
    counts_steps = callback and callback_type in ("legacy", None)
    return task if counts_steps else task._replace(most_steps=most * restart, counted_steps=restart)
