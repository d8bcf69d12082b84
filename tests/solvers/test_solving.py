"""Solves that succeed, beside SciPy's."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import linalg

import autotune_lib as at
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.solvers import served
from tests.solvers.systems import METHODS, chain, host, poisson, residual, right_side, scipys_steps, solve, suited

EACH = pytest.mark.parametrize("method", METHODS)


def steps_of(method, matrix, b, **settings):
    seen, kind = [], {"callback_type": "pr_norm"} if method == "gmres" else {}
    assert solve(method, matrix, b, callback=seen.append, **kind, **settings)[1] == 0
    return len(seen)


@EACH
@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-11), ("float32", 1e-5)])
def test_it_meets_the_tolerance(array, method, M, dtype, rtol):
    matrix, b = suited(method, 25, spread=2).astype(dtype), right_side(625).astype(dtype)
    x, info = solve(method, matrix, given := array(b, dtype), rtol=rtol, M=M)
    assert (info, x.dtype, x.shape) == (0, dtype, (625,)) and rtol / 30 < residual(matrix, x, b) <= 1.02 * rtol
    assert np.array_equal(host(given), b)


@EACH
@pytest.mark.parametrize("is_jacobi", [False, True])
def test_it_takes_as_many_steps_as_scipy(array, method, is_jacobi):
    matrix, b = suited(method, 12, spread=1.5), right_side(144)
    theirs = scipys_steps(
        method, matrix, b, 1e-10, M=scipy.sparse.diags_array(1 / matrix.diagonal()) if is_jacobi else None
    )
    assert steps_of(method, matrix, array(b), rtol=1e-10, M="jacobi" if is_jacobi else None) == pytest.approx(
        theirs, rel=0.1
    )


@EACH
@pytest.mark.parametrize("large_us", [0, 50], ids=["launches", "graph"])
def test_watching_and_batching_change_no_bit(put, monkeypatch, method, large_us):
    monkeypatch.setattr(served, "_LARGE_US", large_us)
    A, b, seen = at.SparseMatrix(suited(method, spread=4)), put(right_side(81)), []
    settings = {"rtol": 1e-12} | ({"restart": 7, "callback_type": "x"} if method == "gmres" else {})
    x, info = solve(method, A, b, callback=seen.append, **settings)
    assert info == 0 and np.array_equal(host(seen[-1]), x) and not np.array_equal(host(seen[0]), x) and len(seen) > 9
    assert np.array_equal(solve(method, A, b, **settings)[0], x)


@EACH
@pytest.mark.parametrize("kind", ["matrix", "ours", "operator", "function"])
def test_other_preconditioners(array, method, kind):
    matrix, b = suited(method, spread=5), right_side(81)
    inverse = scipy.sparse.csr_array(np.linalg.inv(matrix.toarray() + 0.01 * np.eye(81)))

    def function(v):
        return array(inverse @ host(v))

    operator = type("Operator", (), {"shape": (81, 81), "matvec": staticmethod(function)})()
    M = {"matrix": inverse, "ours": at.SparseMatrix(inverse), "operator": operator, "function": function}[kind]
    x, info = solve(method, matrix, array(b), rtol=1e-9, M=M, maxiter=8 if method != "gmres" else 2)
    assert info == 0 and residual(matrix, x, b) <= 1e-9


@EACH
@pytest.mark.parametrize(("systems", "M"), [(3, "jacobi"), (9, None), (2, "matrix")])
def test_several_right_hand_sides(array, method, systems, M):
    matrix, b = suited(method, 6), right_side(36, systems) * 1e9 ** np.arange(systems)
    b[:, 1], start = 0, np.ones((36, systems))
    M = scipy.sparse.diags_array(np.linspace(1, 2, 36)) if M == "matrix" else M
    x, info = solve(method, matrix, array(b), array(start), rtol=1e-9, M=M)
    assert info == 0 and not x[:, 1].any() and residual(matrix, np.delete(x, 1, 1), np.delete(b, 1, 1)) <= 1e-9


@EACH
@pytest.mark.parametrize(
    ("dtype", "size"), [("float32", 1e-30), ("float32", 1e30), ("float64", 1e-250), ("float64", 1e250)]
)
def test_b_may_have_any_scale(array, method, dtype, size):
    matrix, b = suited(method, 5).astype(dtype), (size * right_side(25)).astype(dtype)
    x, info = solve(method, matrix, array(b, dtype))
    assert info == 0 and residual(matrix, x, b) <= 1.02e-5


@EACH
def test_the_trivial_systems(array, method):
    matrix, wanted, steps = suited(method, 4), np.arange(16.0), []
    x, info = solve(method, matrix, array(np.zeros(16)), array(wanted), callback=steps.append)
    assert (x.tolist(), info) == ([0] * 16, 0)
    x, info = solve(method, matrix, array(matrix @ wanted), array(wanted), callback=steps.append)
    assert (x.tolist(), info, steps) == (wanted.tolist(), 0, [])
    for value in (4.0, 1.0, -2.0):
        x, info = solve(method, scipy.sparse.csr_array([[value]]), array([[3.0]]))
        assert (x.tolist(), info) == ([pytest.approx(3 / value)], 0)
    assert solve(method, scipy.sparse.csr_array((0, 0)), array([]))[0].shape == (0,)


def test_the_other_settings(array):
    matrix, b = poisson(7), right_side(49)
    x, info = solve("cg", -matrix, array(b), rtol=0, atol=1e-3)
    assert info == 0 and 1e-4 < np.linalg.norm(b + matrix @ x) <= 1e-3
    for M in (None, "jacobi"):
        x, info = solve("minres", matrix, array(b), shift=5.5, rtol=1e-9, M=M, check=True)
        assert info == 0 and residual(matrix - 5.5 * scipy.sparse.eye_array(49), x, b) <= 1e-9
    inverse = np.linalg.inv(matrix.toarray())
    assert solve("cg", matrix, array(b), "Mb", M=scipy.sparse.csr_array(inverse), callback=pytest.fail)[1] == 0
    x, info = solve("gmres", matrix.astype("float32"), array(np.ones(49), "int32"), restart=1000, maxiter=1)
    assert (info, x.dtype) == (0, "float64")


@pytest.mark.parametrize(("kind", "count"), [("x", 2), ("pr_norm", 10), ("legacy", 2), (None, 2)])
def test_what_gmres_counts(array, kind, count):
    matrix, b, ours, theirs = suited("gmres"), right_side(81), [], []
    settings = {"rtol": 1e-12, "restart": 5, "maxiter": 2}
    x, info = solve("gmres", matrix, array(b), callback=ours.append, callback_type=kind, **settings)
    wanted, _ = linalg.gmres(
        matrix, b, callback=lambda v: theirs.append(np.copy(v)), callback_type=kind or "legacy", **settings
    )
    assert (info, len(ours)) == (2, count) and x == pytest.approx(wanted)
    np.testing.assert_allclose([host(each) if kind == "x" else each for each in ours], theirs)


@EACH
def test_a_plan_keeps_its_kernels_and_its_bits(device, put, monkeypatch, method):
    monkeypatch.setattr("autotune_lib.runtime.ladder._CALLS_BEFORE_PROBE", 0)
    monkeypatch.setattr("autotune_lib.runtime.chooser.Chooser.prepared_race", None)
    matrix = suited(method, 18).tolil()
    matrix[0, 1:], matrix[1:, 0], matrix[0, 0] = 0.01, 0.01, 9  # a row that several warps share
    plan = at.plan(method, matrix.tocsr(), b := put(right_side(324)), rtol=1e-6, M="jacobi")
    monkeypatch.setattr(type(device), "compile", None)
    (x, info), *others = (plan(b) for _ in range(3))
    assert info == 0 and plan.explanation.kernel == method and all(np.array_equal(host(x), host(y)) for y, _ in others)
    with pytest.raises(ValueError, match=r"the plan is for float64 of shape \(324,\)"):
        plan(put(right_side(324, 2)))


def test_a_long_solve_moves_to_a_better_product(put, monkeypatch, in_step):
    monkeypatch.setattr("autotune_lib.solvers.served._GAIN", 1e5)
    matrix, b = poisson(12, spread=4), right_side(144)
    x, info = solve("cg", A := at.SparseMatrix(matrix), put(b), rtol=1e-10)
    assert info == 0 and residual(matrix, x, b) <= 1e-10
    assert next(iter(A._state.ladders.values())).serving[0].basis.value != "default"


@pytest.mark.parametrize("method", ["cg", "bicgstab"])
def test_it_runs_on_the_vendors_product_unless_it_is_planned(put, method):
    matrix, b = suited(method, spread=4), right_side(81)
    with at.options(mode="replay"):
        A = at.SparseMatrix(matrix)
        assert at.explain("spmv", A, put(b)).kernel.startswith("cusparse")
        x, info = solve(method, A, put(b), rtol=1e-10)
        (planned,) = at.plan(method, A, put(b))._fixed()[1].kernels.values()
    assert not any(each.serving[0].candidate.is_vendors for each in planned.operators.system._kernels.values())
    assert info == 0 and residual(matrix, x, b) <= 1e-10


def test_a_series_builds_its_format_once(put, monkeypatch):
    matrix, b, built, build = poisson(8), right_side(64), [], DeviceMatrix.format
    monkeypatch.setattr(DeviceMatrix, "format", lambda *given: built.append(given[1]) or build(*given))
    A = at.SparseMatrix(matrix)
    for spread in (1, 2, 3, 1):
        with at.options(mode="estimate"):
            x, info = solve("cg", A.with_values((changed := poisson(8, spread=spread)).data), put(b), M="jacobi")
        assert info == 0 and residual(changed, x, b) <= 1e-5
    assert len(built) == len(set(built)) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bcsstk16", "apache1", "bodyy6", "cage11"])
def test_real_matrices(put, name):
    folder = os.environ.get("SUITE_MATRICES") or pytest.skip("SUITE_MATRICES is not set")
    matrix = (A := at.load(next(Path(folder).glob(f"{name}.mtx*")))).to_scipy()
    if name == "cage11":  # a pattern, with which SciPy's solvers fail too
        A = matrix = (matrix + scipy.sparse.diags_array(matrix.sum(axis=1) / 2)).tocsr()
    b, M = right_side(A.shape[0]), scipy.sparse.diags_array(1 / matrix.diagonal())
    for method in METHODS[2:] if name == "cage11" else METHODS[:2]:
        x, info = solve(method, A, put(b), rtol=1e-8, M="jacobi")
        assert info == 0 and residual(matrix, x, b) <= 1.01e-8
        if method != "minres":  # which stops by the preconditioner's norm
            theirs = scipys_steps(method, matrix, b, 1e-8, M=M)
            assert steps_of(method, A, put(b), rtol=1e-8, M="jacobi") == pytest.approx(theirs, rel=0.1, abs=1)


@pytest.mark.parametrize("settings", [{"mode": "probe"}, {"mode": "online"}, {"deterministic": True}], ids=str)
def test_the_other_modes(put, settings):
    matrix, b = poisson(5), right_side(25)
    with at.options(probe_ms=0.01, **settings):
        x, info = solve("cg", matrix, put(b), rtol=1e-9)
    assert info == 0 and residual(matrix, x, b) <= 1e-9


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_a_cupy_matrix_on_another_stream(form):
    import cupy
    import cupyx.scipy.sparse

    matrix, b = poisson(20, spread=2), right_side(400)
    with cupy.cuda.Stream(non_blocking=True):
        native = cupyx.scipy.sparse.csr_matrix(matrix).asformat(form)
        for factor in (1, 3):
            native.data *= factor
            x, info = solve("cg", native, cupy.asarray(b), rtol=1e-9, M="jacobi")
            assert info == 0 and residual(factor * matrix, x, b) <= 1e-9


def test_a_long_basis_stays_orthogonal(put):
    axes, scales = np.linalg.qr(right_side(50, 50))[0], np.geomspace(1, 30, 50)
    matrix = scipy.sparse.csr_array(scales[:, None] * (axes * np.geomspace(1, 1e6, 50) @ axes.T) * scales)
    x, info = solve("gmres", matrix, put(b := right_side(50)), rtol=1e-6, restart=50, maxiter=1, M="jacobi")
    assert info == 0 and residual(matrix, x, b) <= 1e-6


@pytest.mark.gpu
def test_threads_may_solve_and_wait_for_the_device(device):
    cupy, matrix, b = device.xp, poisson(20, spread=4), right_side(400)
    A = at.SparseMatrix(matrix)

    def work(factor):
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(20):
                x, info = solve("cg", A, cupy.asarray(factor * b), rtol=1e-9)
                cupy.cuda.Device().synchronize()
                assert info == 0 and residual(matrix, x, factor * b) <= 1.01e-9

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_jacobi_on_the_host_at_a_size_where_numpy_reuses_temporaries():
    matrix, b = chain(2**15, middle=2.5), np.ones(2**15)
    x, info = solve("cg", matrix, b, M="jacobi", maxiter=50)
    assert info == 0 and residual(matrix, x, b) <= 1e-5
