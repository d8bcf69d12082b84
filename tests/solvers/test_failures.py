"""Solves that cannot succeed, and arguments that are refused."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

import autotune_lib as at
from autotune_lib.programs.loop import Loop
from autotune_lib.solvers.launches import SolveLaunches
from tests.solvers.systems import METHODS, poisson, residual, right_side, solve, suited

EACH = pytest.mark.parametrize("method", METHODS)


@EACH
def test_maxiter(array, method):
    matrix, b, short = suited(method), right_side(81), {"restart": 2} if method == "gmres" else {}
    x, info = solve(method, matrix, array(b), rtol=1e-12, maxiter=3, **short)
    assert info == 3 and 1e-4 < residual(matrix, x, b) < 0.5


@EACH
@pytest.mark.parametrize("place", ["A", "b", "x0", "M"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite(array, method, place, bad):
    matrix, given = suited(method, 5), {"b": right_side(25), "x0": np.zeros(25), "M": np.ones(25)}
    (matrix.data if place == "A" else given[place])[7] = bad
    M = scipy.sparse.diags_array(given["M"]) if place == "M" else None
    assert solve(method, matrix, array(given["b"]), array(given["x0"]), M=M, maxiter=10**9)[1] == -1


@EACH
@pytest.mark.parametrize("kind", ["no entries", "an empty row", "a free boundary"])
def test_a_system_without_a_solution(array, method, kind):
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(12, 12)).toarray()
    line[0, 0] = line[-1, -1] = 1
    dense = {"no entries": np.zeros((12, 12)), "an empty row": np.diag(np.arange(12.0)), "a free boundary": line}[kind]
    assert solve(method, scipy.sparse.csr_array(dense), array(1 + right_side(12) ** 2))[1] != 0


@EACH
def test_a_tolerance_beyond_the_precision(array, method):
    matrix, b = suited(method, 6, spread=3).astype("float32"), right_side(36).astype("float32")
    x, info = solve(method, matrix, array(b, "float32"), rtol=1e-10, maxiter=10**9)
    assert info != 0 and residual(matrix, x, b) < 1e-5


def test_an_indefinite_system(array):
    matrix, b = poisson(6) - 4.1 * scipy.sparse.eye_array(36), right_side(36)
    assert solve("cg", matrix, array(b))[1] == -1
    assert solve("minres", poisson(6), array(b), M=scipy.sparse.diags_array((-1.0) ** np.arange(36)))[1] == -1
    x, info = solve("minres", matrix, array(b), rtol=1e-9)
    assert info == 0 and residual(matrix, x, b) <= 1e-9


@pytest.mark.parametrize(("method", "settings"), [("bicgstab", {}), ("gmres", {"restart": 2})])
def test_a_breakdown_or_a_standstill(array, method, settings):
    shift = scipy.sparse.csr_array(np.roll(np.eye(6), 1, axis=0))
    assert solve(method, shift, array(np.eye(6)[0]), **settings)[1] != 0


def test_a_solution_that_the_dtype_cannot_hold(array):
    for value, b in ((1e-20, 1e30), (1e20, 1e-30)):
        assert solve("cg", scipy.sparse.csr_array(np.float32([[value]])), array([b], "float32"))[1] != 0


def test_one_failure_among_several_systems(array):
    matrix, b = poisson(4), right_side(16, 3)
    b[3, 1] = np.nan
    x, info = solve("cg", matrix, array(b))
    assert info == -1 and residual(matrix, x[:, ::2], b[:, ::2]) <= 1e-5


def test_ctrl_c_leaves_the_matrix_usable(put, monkeypatch):
    A, b, looks, receive = at.SparseMatrix(poisson(9, spread=9)), put(right_side(81)), [], Loop._receive

    def interrupted(loop):
        looks.append(None)
        if len(looks) == 5:
            raise KeyboardInterrupt
        receive(loop)

    monkeypatch.setattr(Loop, "_receive", interrupted)
    with pytest.raises(KeyboardInterrupt):
        at.linalg.cg(A, b, rtol=1e-12)
    assert at.linalg.cg(A, b)[1] == 0


HOLLOW = scipy.sparse.coo_array(([1.0, 2, -2, 3], ([0, 1, 1, 1], [0, 1, 1, 0])), shape=(2, 2))
REFUSED = [
    ({"A": scipy.sparse.eye_array(2, 3)}, r"A has shape \(2, 3\): a solve needs a square"),
    ({"A": [[1, 0], [0, 1]]}, "A is a list: pass a sparse or dense matrix"),
    ({"A": aslinearoperator(np.eye(2)), "M": "amg"}, "A is an operator, whose entries"),
    ({"A": HOLLOW, "M": "jacobi"}, "diagonal, which is zero in row 1"),
    ({"b": [1, 2, 3]}, r"b has shape \(3,\): it must be \(2,\)"),
    ({"x0": [[1, 2], [3, 4]]}, r"x0 has shape \(2, 2\)"),
    ({"b": [[1, 2], [3, 4]], "callback": print}, "a callback follows one system"),
    ({"M": scipy.sparse.eye_array(3)}, r"M has shape \(3, 3\)"),
    ({"M": "ilu"}, "M is 'ilu': pass \"jacobi\""),
    ({"rtol": -1}, "rtol is -1"),
    ({"rtol": np.nan}, "rtol is nan"),
    ({"maxiter": 0}, "maxiter is 0"),
]


@EACH
@pytest.mark.parametrize(("changes", "message"), REFUSED)
def test_bad_arguments_are_refused_before_any_step(array, monkeypatch, method, changes, message):
    monkeypatch.setattr(SolveLaunches, "run", None)
    given = {"A": scipy.sparse.eye_array(2), "b": [1, 2]} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(at.linalg, method)(**given | {name: array(given[name]) for name in ("b", "x0") if name in given})


def test_other_refusals(array):
    matrix, b = suited("gmres", 4), array(np.ones(16))
    with pytest.raises(ValueError, match=r"M's result has shape \(3,\)"):
        at.linalg.gmres(matrix, b, M=lambda v: v[:3])
    with pytest.raises(TypeError, match="b has dtype float16"):
        at.linalg.gmres(matrix, array(np.ones(16), "float16"))
    with pytest.raises(ValueError, match="A is not symmetric"):
        at.linalg.minres(matrix, b, check=True)
    with pytest.raises(ValueError, match="restart is 2,000: the limit is 1,022"):
        at.linalg.gmres(scipy.sparse.eye_array(2000), array(np.ones(2000)), restart=2000)


def test_a_solve_is_not_captured(emulated):
    from tests.emulation.device import DeviceArray

    emulated.capturing = True
    with pytest.raises(RuntimeError, match="cannot be captured"):
        at.linalg.cg(poisson(2), DeviceArray(np.ones(4)))
