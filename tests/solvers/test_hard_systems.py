"""Singular and badly scaled systems: which x a solve returns, and that the host and a GPU decide alike."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import linalg

from tests.solvers.systems import METHODS, chain, host, neumann, poisson, residual, right_side, solve, suited

EACH = pytest.mark.parametrize("method", METHODS)
DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])
JACOBI = pytest.mark.parametrize("M", [None, "jacobi"])
WITHOUT_SOLUTION = {
    "nearly solvable": (chain(4, ends=1.0), np.array([1, 0, 0, -0.99])),
    "a square": (neumann(5), right_side(25) + 0.3),
    "rounded weights": (neumann(6) * 0.37, np.r_[1, np.zeros(34), -1] + 1e-3),
}


@EACH
@DTYPES
@JACOBI
@pytest.mark.parametrize("name", WITHOUT_SOLUTION)
def test_a_failure_returns_the_best_x(array, method, dtype, M, name):
    (matrix, b), seen = (each.astype(dtype) for each in WITHOUT_SOLUTION[name]), []
    kind = {"callback_type": "x"} if method == "gmres" else {}
    x, info = solve(method, matrix, array(b, dtype), M=M, callback=lambda x: seen.append(host(x)), **kind)
    largest = 1e-3 / np.finfo(dtype).eps  # the residual of a larger x is mostly rounding errors
    best = min([1, *(residual(matrix, each, b) for each in seen if abs(each).max() < largest)])
    assert info != 0 and abs(x).max() < 10 * largest and residual(matrix, x, b) <= 1.2 * best


@DTYPES
@pytest.mark.parametrize("method", ["minres", "gmres"])
@pytest.mark.parametrize("name", WITHOUT_SOLUTION)
def test_a_singular_system_gets_its_least_residual(array, method, dtype, name):
    matrix, b = (each.astype(dtype) for each in WITHOUT_SOLUTION[name])
    least = abs(b.sum()) / np.sqrt(len(b)) / np.linalg.norm(b)
    assert residual(matrix, solve(method, matrix, array(b, dtype))[0], b) <= 1.05 * least


def test_each_of_several_systems_gets_its_own_best_x(array):
    matrix, b = neumann(5), right_side(25, 3)
    b[:, 1] -= b[:, 1].mean()
    x, info = solve("minres", matrix, array(b), rtol=1e-9)
    assert info != 0 and b - matrix @ x == pytest.approx(np.tile(b.mean(axis=0), (25, 1)), abs=1e-3)


@EACH
@JACOBI
@pytest.mark.parametrize(("dtype", "rtol", "reached"), [("float32", 1e-8, 1e-5), ("float64", 0, 1e-13)])
def test_a_solution_outlasts_a_tolerance_out_of_reach(array, method, M, dtype, rtol, reached):
    matrix, b = neumann(4).astype(dtype), np.r_[1, np.zeros(14), -1]
    assert residual(matrix, solve(method, matrix, array(b, dtype), rtol=rtol, M=M)[0], b) < reached


def test_cg_that_is_stopped_early_returns_its_last_x(array):
    """Its error has fallen, although its residual has risen."""
    matrix, b = chain(40), np.ones(40)
    x, info = solve("cg", matrix, array(b), maxiter=3)
    assert info == 3 and residual(matrix, x, b) > 1 and x == pytest.approx(linalg.cg(matrix, b, maxiter=3)[0])


@EACH
@pytest.mark.parametrize("kind", ["jacobi", "function", "from a start"])
@pytest.mark.parametrize(("rows", "penalty"), [(5, 1e8), (20, 1e15)])
def test_penalty_rows_do_not_hide_the_others(array, method, kind, rows, penalty):
    matrix, b = chain(rows, ends=penalty), np.r_[penalty, np.ones(rows - 2), 0]
    M = "jacobi" if kind == "jacobi" else lambda v: array(host(v) / matrix.diagonal())
    x, info = solve(method, matrix, array(b), array(np.eye(rows)[0]) if kind == "from a start" else None, M=M)
    assert info == 0 and x == pytest.approx(np.linalg.solve(matrix.toarray(), b), rel=1e-3, abs=1e-3)


@EACH
@JACOBI
@pytest.mark.parametrize(("dtype", "unit"), [("float32", 1e-9), ("float32", 1e20), ("float64", 1e-100)])
def test_the_units_play_no_part(array, method, M, dtype, unit):
    matrix = chain(8, middle=2.5)
    x, info = solve(method, (matrix * unit).astype(dtype), array(np.full(8, unit), dtype), M=M)
    assert info == 0 and x == pytest.approx(np.linalg.solve(matrix.toarray(), np.ones(8)), rel=1e-4)


@EACH
def test_a_zero_matrix_breaks_down_at_the_start(array, method):
    x, info = solve(method, scipy.sparse.csr_array((2, 2)), array([1, 1]), array([3, 4]))
    assert (x.tolist(), info) == ([3, 4], -1)


def test_bicgstab_comes_back_from_a_large_residual(array):
    matrix, b = chain(60, -1.7, 2, -0.3).astype("float32"), np.ones(60)
    assert solve("bicgstab", matrix, array(b, "float32"), rtol=1e-4)[1] == 0


@EACH
@pytest.mark.parametrize(
    "settings", [{}, {"M": "jacobi"}, {"maxiter": 2, "rtol": 1e-14}, {"M": "jacobi", "rtol": 0.1}], ids=str
)
def test_the_host_and_a_gpu_take_the_same_steps(put, method, settings):
    matrix, b, found = suited(method, 6, spread=1.5), right_side(36), []
    for given in (b, put(b)):
        seen, kind = [], {"callback_type": "x", "restart": 5} if method == "gmres" else {}
        x, info = solve(method, matrix, given, callback=seen.append, **kind, **settings)
        found.append((info, len(seen), x))
    assert found[0][:2] == found[1][:2] and found[0][2] == pytest.approx(found[1][2], abs=1e-7)


def test_gmres_reports_the_residual_that_scipy_does(array):
    matrix, b, ours, theirs = poisson(5, wind=0.4, spread=3), right_side(25), [], []
    settings = {"M": scipy.sparse.diags_array(1 / matrix.diagonal()), "maxiter": 6, "callback_type": "legacy"}
    solve("gmres", matrix, array(b), callback=ours.append, **settings)
    linalg.gmres(matrix, b, callback=theirs.append, **settings)
    assert ours == pytest.approx(theirs)
