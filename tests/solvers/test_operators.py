"""Solves with operators, dense matrices and complex numbers, and in float32 to its last digits."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import diags_array, linalg

import autotune_lib as at
from autotune_lib.solvers.launches import SolveLaunches
from tests.solvers.systems import METHODS, chain, diffusion, host, poisson, residual, right_side, solve, suited

EACH = pytest.mark.parametrize("method", METHODS)
TALL = scipy.sparse.csr_array(scipy.sparse.vstack([poisson(6, wind=0.3), chain(36)[:9]]))
EXPRESSIONS = {
    "normal": lambda tall, k, m: tall.T @ tall,
    "time step": lambda tall, k, m: m + 0.25 * k,
    "long": lambda tall, k, m: (k @ m @ k - m / 8) * 2 + tall.T @ tall - (-k),
}


@EACH
@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize(("M", "systems"), [(None, ()), ("jacobi", (3,)), ("amg", ())])
def test_our_operators_run_inside_the_program(array, monkeypatch, method, name, M, systems):
    monkeypatch.setattr(SolveLaunches, "_call", None)
    parts, b = (TALL, poisson(6), chain(36, 1.0, 4.0, 1.0)), right_side(36, *systems)
    x, info = solve(method, EXPRESSIONS[name](*map(at.SparseMatrix, parts)), array(b), rtol=1e-9, M=M)
    assert info == 0 and residual(EXPRESSIONS[name](*parts), x, b) <= 1e-9


@EACH
@pytest.mark.parametrize("kind", ["diagonal", "dia", "permutation", "inverse", "product"])
def test_a_sparse_m_runs_inside_the_program(put, monkeypatch, method, kind):
    monkeypatch.setattr(SolveLaunches, "_call", None)
    matrix, b = suited(method, 6, spread=3), right_side(36)
    inverse, dia = scipy.sparse.csr_array(np.linalg.inv(matrix.toarray())), diags_array(1 / matrix.diagonal())
    if kind == "permutation":
        matrix = inverse = scipy.sparse.csr_array(np.eye(36)[::-1])
        method = "gmres"
    M = {"diagonal": dia.tocsr(), "dia": dia, "product": at.SparseMatrix(2 * inverse) * 0.5}.get(kind, inverse)
    x, info = solve(method, matrix, put(b), rtol=1e-9, M=M, maxiter=None if "dia" in kind else 2)
    assert info == 0 and residual(matrix, x, b) <= 1e-9
    if "dia" in kind:
        assert np.array_equal(x, solve(method, matrix, put(b), rtol=1e-9, M="jacobi")[0])


def on_the_host(function):
    def checked(vector):
        if not isinstance(vector, np.ndarray):
            raise TypeError("it needs a NumPy array")
        return function(vector)

    return checked


@EACH
@pytest.mark.parametrize("kind", ["dense", "operator", "function"])
def test_what_works_on_the_host_serves(array, method, kind):
    matrix, b = suited(method, 5), right_side(25, 2)
    dense, inverse = matrix.toarray(), np.linalg.inv(matrix.toarray())
    wrap = {"dense": np.asarray, "operator": linalg.aslinearoperator, "function": lambda a: on_the_host(a.dot)}[kind]
    for settings in ({}, {"M": wrap(inverse), "maxiter": 2}):
        x, info = solve(method, wrap(dense), array(b), rtol=1e-9, **settings)
        assert info == 0 and residual(matrix, x, b) <= 1e-9


def test_an_operators_symmetry_is_checked(array):
    b = array(np.ones(16))
    assert at.linalg.minres(linalg.aslinearoperator(poisson(4)), b, check=True)[1] == 0
    with pytest.raises(ValueError, match="A is not symmetric"):
        at.linalg.minres(linalg.aslinearoperator(poisson(4, 0.3)), b, check=True)


@EACH
@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("is_real", [False, True])
def test_a_complex_system(library, method, M, is_real):
    xp, skew = library[0], scipy.sparse.triu(poisson(5), 1) * (0 if is_real else 0.2j)
    matrix, b = scipy.sparse.csr_array(poisson(5) + skew + skew.conj().T), right_side(25) + 1j * is_real
    x, info = solve(
        method, at.SparseMatrix(matrix) if is_real else xp.asarray(matrix.toarray()), xp.asarray(b), rtol=1e-9, M=M
    )
    assert (info, x.dtype) == (0, "complex128") and np.linalg.norm(b - matrix @ x) <= 1e-9 * np.linalg.norm(b)
    assert solve(method, matrix, xp.asarray(b), rtol=1e-18, maxiter=2)[1] != 0


@EACH
def test_float32_meets_any_tolerance_that_its_x_can(array, method):
    matrix, b = diffusion(40, spread=1.1).astype("float32"), np.ones(40, "float32")
    rounded = linalg.spsolve(matrix.astype("float64"), b.astype("float64")).astype("float32")
    rtol = 1.2 * residual(matrix.astype("float64"), rounded, b)
    x, info = solve(method, matrix, array(b, "float32"), rtol=rtol, maxiter=10_000)
    assert (info, x.dtype) == (0, "float32")
    assert residual(matrix.astype("float64"), x, b) <= 2 * rtol  # a residual in float32 is no more exact


def test_arithmetic_that_is_refused():
    A = at.SparseMatrix(TALL)
    with pytest.raises(ValueError, match="cannot be added"):
        A + A.T
    with pytest.raises(ValueError, match="cannot be multiplied"):
        A @ A
    for operation in (lambda: A * A, lambda: A * np.ones(36), lambda: A + 1):
        with pytest.raises(TypeError):
            operation()
    assert np.allclose(host((TALL.T @ A) @ np.ones(36)), TALL.T @ TALL @ np.ones(36))


@EACH
@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_a_complex_system_in_any_units(method, unit):
    matrix, b = poisson(5).astype("complex64"), (right_side(25) + 1j) * unit
    x, info = solve(method, matrix, b.astype("complex64"))
    assert info == 0 and np.linalg.norm(b - matrix @ x.astype("complex128")) <= 2e-5 * np.linalg.norm(b)
    assert solve(method, matrix, b.astype("complex64")[:, None], x0=x)[1] == 0
    assert solve(method, matrix, np.empty((25, 0), "complex64"))[0].shape == (25, 0)
    with pytest.raises(ValueError, match="x0 must be"):
        solve(method, matrix, b, "foo")


def test_an_operator_may_reuse_its_array():
    matrix, kept, X = poisson(5, 0.3), np.empty(25), right_side(25, 3)
    reusing = linalg.LinearOperator((25, 25), lambda x: np.matmul(matrix.toarray(), x, out=kept), dtype="float64")
    assert sum([at.SparseMatrix(matrix), np.array(2.0) * at.SparseMatrix(matrix), reusing]) @ X == pytest.approx(
        4 * matrix @ X
    )
    assert solve("bicgstab", reusing, X, maxiter=20)[1] == 0
