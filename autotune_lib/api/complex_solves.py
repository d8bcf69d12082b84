"""Hands a complex system to the solver of CuPy or SciPy, and holds that to our meaning of `info`."""

import math
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from autotune_lib.api.operators import is_sparse, operator_of
from autotune_lib.api.solve_arguments import task_of
from autotune_lib.gpu.arrays import as_array, is_tensor
from autotune_lib.matrix.csr import Array, array_module, to_host
from autotune_lib.solvers.task import BREAKDOWN, Task, worst

_PASSED_ON = ("maxiter", "restart", "callback", "callback_type")
_TRIES = 3  # a recurrence may claim a residual that x does not have


def solve(name: str, A: Any, b: Any, x0: Any, settings: dict[str, Any]) -> tuple[Any, int]:
    if any(getattr(each, "requires_grad", False) for each in (A, b)) or getattr(A, "_learned", None) is not None:
        raise TypeError(
            "a complex solve has no gradient: solve the real system of twice the size, or detach the tensors"
        )
    vectors, M = as_array(b), settings.get("M")
    xp, rows, shape = array_module(vectors), len(vectors), (len(vectors),) * 2
    if tuple(getattr(A, "shape", shape)) != shape or vectors.ndim > 2:
        raise ValueError(
            f"A has shape {tuple(A.shape)} and b {vectors.shape}: they must be (n, n), and (n,) or (n, systems)"
        )
    if isinstance(M, str) and M == "amg":
        raise TypeError('M="amg" needs a real solve: pass at.linalg.multigrid of a real matrix, or another M')
    task = task_of(name, rows, **settings | {"M": None})
    A, M = (_outside_torch(each) for each in (A, M))
    with nullcontext() if xp is np else vectors.device:
        if isinstance(M, str) and M in ("jacobi", "auto"):
            M = _jacobi(A, xp, task.shift)
        dtype = np.result_type(vectors.dtype, np.complex64, getattr(A, "dtype", None) or np.complex64)
        system = _System(
            name, xp, dtype, task, settings, _function(A, shape, "A"), None if M is None else _function(M, shape, "M")
        )
        count = vectors.shape[1] if vectors.ndim == 2 else 1
        x, infos = xp.empty((rows, count), dtype), list[int]()
        start_shapes = [x.shape, (rows,)] if count == 1 else [x.shape]
        if x0 is None or (isinstance(x0, str) and x0 == "Mb"):
            starts = [x0] * count
        elif isinstance(x0, str) or (x0 := xp.asarray(as_array(x0))).shape not in start_shapes:
            raise ValueError(f'x0 must be "Mb" or have the shape of b, {vectors.shape}')
        else:
            starts = list(x0.reshape(x.shape).T)
        for place, start in enumerate(starts):
            x[:, place], info = system.solve(vectors.reshape(x.shape)[:, place], start)
            infos.append(info)
        x = x[:, 0] if count == 1 else x
    return import_module("torch").from_dlpack(x.copy()) if is_tensor(b) else x, worst(infos)


def _outside_torch(given: Any) -> Any:
    if not is_tensor(given):
        return given
    if not is_sparse(given):
        return as_array(given.resolve_conj())
    entries = given.to_sparse_coo().coalesce()
    values, places = as_array(entries.values().resolve_conj()), as_array(entries.indices())
    sparse = import_module("scipy.sparse" if isinstance(values, np.ndarray) else "cupyx.scipy.sparse")
    return sparse.coo_matrix((values, tuple(places)), tuple(given.shape)).tocsr()


def _function(given: Any, shape: tuple[int, int], name: str) -> Any:
    return operator_of(given, shape, name).__matmul__


def _jacobi(A: Any, xp: Any, shift: float) -> Any:
    if not hasattr(A, "diagonal"):
        raise TypeError('A is an operator, whose entries M="jacobi" cannot see: pass a matrix as A, or another M')
    diagonal = as_array(A.diagonal()).ravel() - shift
    if not (diagonal := to_host(diagonal) if xp is np else xp.asarray(diagonal)).all():
        raise ValueError(f'M="jacobi" divides by the diagonal, which is zero in row {int(abs(diagonal).argmin())}')
    return lambda vector: vector / diagonal


def _norm(vector: Array) -> float:
    return float(array_module(vector).linalg.norm(vector.astype("complex128")))


class _System:
    def __init__(self, name: str, xp: Any, dtype: Any, task: Task, settings: dict[str, Any], A: Any, M: Any) -> None:
        self._xp, self._dtype, self._task, self._M = xp, dtype, task, M
        self._A = (lambda x: A(x) - task.shift * x) if task.shift else A
        self._settings = {key: settings[key] for key in _PASSED_ON if settings.get(key) is not None}
        if name == "minres":  # theirs are wrong for complex numbers
            name, self._settings["callback_type"] = "gmres", "x"
        self._name = name
        self._linalg = import_module("scipy.sparse.linalg" if xp is np else "cupyx.scipy.sparse.linalg")
        if name == "gmres":
            self._settings.setdefault("callback_type", "legacy" if xp is np else "pr_norm")

    def solve(self, b: Array, x: Any) -> tuple[Array, int]:
        """Their solvers get a b near 1, since their norms and their tests for a breakdown depend on its units."""
        xp, task, b = self._xp, self._task, b.astype("complex128")
        if not (b.any() and xp.isfinite(b).all()):
            return xp.zeros_like(b), BREAKDOWN * bool(b.any())
        unit = math.ldexp(1, math.frexp(float(abs(b).max()))[1] - 1)
        tolerance, b = max(task.rtol * _norm(b / unit), task.atol / unit), (b / unit).astype(self._dtype)
        if isinstance(x, str):  # "Mb"
            x = self._M(b) if self._M else b
        elif x is not None:
            x = x.astype("complex128") / unit
        for _ in range(_TRIES):
            x, info = self._theirs(b, None if x is None else x.astype(self._dtype), tolerance, unit)
            found = (x.astype("complex128") * unit).astype(self._dtype)  # which may be out of the dtype's range
            if (norm := _norm(b - self._A((found.astype("complex128") / unit).astype(self._dtype)))) <= tolerance:
                return found, 0
            if info or not np.isfinite(norm):
                return found, int(info) if info > 0 and np.isfinite(norm) else BREAKDOWN
        return found, _TRIES

    def _theirs(self, b: Array, x: Array | None, tolerance: float, unit: float) -> tuple[Array, int]:
        xp, linalg, settings = self._xp, self._linalg, self._settings
        into = back = xp.asarray
        if not hasattr(linalg, self._name):  # CuPy may lack BiCGSTAB
            linalg, into = import_module("scipy.sparse.linalg"), to_host
        if (callback := settings.get("callback")) and settings.get("callback_type", "x") == "x":
            settings = settings | {"callback": lambda x: callback(back(x) * unit)}

        def wrapped(function: Any) -> Any:
            return linalg.LinearOperator((len(b),) * 2, matvec=lambda x: into(function(back(x))), dtype=self._dtype)

        given = wrapped(self._A), into(b), None if x is None else into(x)
        x, info = getattr(linalg, self._name)(
            *given, rtol=0.0, atol=tolerance, M=self._M and wrapped(self._M), **settings
        )
        return back(x), info
