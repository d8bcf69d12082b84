"""Multigrid's levels, and solves with it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import diags_array, linalg

import autotune_lib as at
from autotune_lib.api import solves
from autotune_lib.matrix.csr import Csr, to_host
from autotune_lib.multigrid import hierarchy
from autotune_lib.multigrid.algebra import Algebra, TooDense, in_scipy
from autotune_lib.multigrid.gpu_algebra import GpuAlgebra
from autotune_lib.programs.builders import COMBINING, fusing
from autotune_lib.solvers.cycle import Cycle
from benchmarks.multigrid.systems import elasticity
from tests.solvers.systems import METHODS, chain, diffusion, host, laplacian, residual, right_side, solve

SIDE = 24
EDGE = np.pad(np.zeros((SIDE - 2,) * 2), 1, constant_values=1).ravel()


@pytest.fixture(autouse=True)
def _more_levels(monkeypatch):
    monkeypatch.setattr(hierarchy, "DENSE_ROWS", 30)


def of_scipy(matrix, xp=np):
    matrix = scipy.sparse.csr_array(matrix)
    return Csr(matrix.indptr.astype("int32"), matrix.indices.astype("int32"), matrix.data, matrix.shape).moved(xp)


def random_matrix(rows, cols, each_row, long_rows=(), seed=0):
    rng, lengths = np.random.default_rng(seed), np.random.default_rng(seed).integers(0, 2 * each_row + 1, rows)
    lengths[: len(long_rows)] = long_rows
    starts = np.r_[0, np.cumsum(lengths)]
    return scipy.sparse.csr_array(
        (rng.normal(size=starts[-1]), rng.integers(0, cols, starts[-1]), starts), (rows, cols)
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300, 200, 2), (200, 90, 1)),
        ((70, 900, 3, (800, 0, 60, 200)), (900, 5000, 3)),
        ((9, 40, 20), (40, 50, 25)),
        ((5, 4, 0), (4, 3, 2)),
    ],
    ids=["short", "every tier", "long", "empty"],
)
def test_the_sparse_product(device, left, right):
    left, right = random_matrix(*left), random_matrix(*right, seed=1)
    left.data *= np.repeat(10.0 ** (np.arange(left.shape[0]) % 5 * 40 - 80), np.diff(left.indptr))
    wanted = Algebra().product(of_scipy(left), of_scipy(right), np.inf)
    with device.setup():
        given = of_scipy(left, device.xp), of_scipy(right, device.xp)
        found = GpuAlgebra(device).product(*given, wanted.nnz).moved(np)
        with pytest.raises(TooDense):
            GpuAlgebra(device).product(*given, wanted.nnz - 1)
    assert np.array_equal(found.indptr, wanted.indptr) and np.array_equal(found.indices, wanted.indices)
    sizes = np.repeat(abs(left).sum(axis=1), found.row_lengths())
    assert (abs(found.values - wanted.values) <= 1e-14 * sizes).all()
    assert abs(in_scipy(wanted) - left @ right).max() <= 1e-14 * sizes.max(initial=0)


@pytest.mark.parametrize("each_row", [1, 12, 100])
def test_formulas_mean_the_same_everywhere(device, each_row):
    matrix, rng = random_matrix(777, 777, each_row), np.random.default_rng(0)
    x, marks = rng.normal(size=777), rng.random(777) < 0.5
    formula = """own = row_sum(value * x[column] * (row != column)) - hashed(i) / 1e9;
        where(marks[i] & (own > 0), sqrt(abs(own)), minimum(row_max(value - entry), number))"""

    def results(algebra):
        own, given = of_scipy(matrix, algebra.xp), {"x": algebra.xp.asarray(x), "marks": algebra.xp.asarray(marks)}
        rows = [
            to_host(algebra.per_row(each, formula, **given, number=-0.5)) for each in (own, replace(own, values=None))
        ]
        entries = to_host(algebra.per_entry(own, "where(marks[row], column, entry)", "int32", **given))
        totals = [*algebra.sums(777, "x[i], marks[i]", **given), algebra.greatest(own, formula, **given, number=0)]
        return np.concatenate([*rows, entries, totals])

    with device.setup():
        np.testing.assert_allclose(results(GpuAlgebra(device)), results(Algebra()), atol=1e-12)
    assert Algebra().per_row(of_scipy(matrix), "row_sum(value * x[column])", x=x) == pytest.approx(matrix @ x)


def rescaled(matrix):
    scales = diags_array(10 ** np.random.default_rng(0).uniform(-3, 3, matrix.shape[0]))
    return scales @ matrix @ scales


def with_repeats(matrix):
    entries = matrix.tocoo()
    return scipy.sparse.coo_array((np.r_[3 * entries.data, -2 * entries.data], np.tile(entries.coords, 2)))


FREE = diffusion(SIDE, SIDE, is_fixed=False)
SYSTEMS = {
    "varying": lambda: diffusion(SIDE, SIDE),
    "27 points": lambda: (
        27 * scipy.sparse.eye_array(512)
        - scipy.sparse.kron(scipy.sparse.kron(*[chain(8, 1, 1, 1)] * 2), chain(8, 1, 1, 1))
    ),
    "Neumann": lambda: FREE,
    "many floating parts": lambda: scipy.sparse.block_diag([FREE, *[chain(3, ends=1.0) / 3] * 40]),
    "Dirichlet rows": lambda: diags_array(1 - EDGE) @ FREE + diags_array(EDGE),
    "penalty rows": lambda: FREE + diags_array(1e30 * EDGE),
    "anisotropic": lambda: scipy.sparse.kronsum(chain(SIDE), chain(SIDE) / 1000),
    "rescaled": lambda: rescaled(diffusion(SIDE, SIDE)),
    "tiny and negative": lambda: -1e-200 * diffusion(SIDE, SIDE),
    "isolated and empty rows": lambda: scipy.sparse.block_diag([diags_array(np.arange(99.0)), diffusion(SIDE, SIDE)]),
    "repeats": lambda: with_repeats(diffusion(SIDE, SIDE)),
}


def steps_of(method, matrix, b, wanted, **settings):
    steps, each_step = [], {"callback_type": "pr_norm"} if method == "gmres" else {}
    x, info = solve(method, matrix, b, rtol=1e-9, callback=steps.append, **each_step, **settings)
    assert info == 0 and residual(matrix, x, wanted) <= 1e-9
    return len(steps)


@pytest.mark.parametrize("name", SYSTEMS)
def test_it_needs_few_steps(array, name):
    matrix = SYSTEMS[name]()
    b = matrix @ (right_side(matrix.shape[0]) / np.sqrt(abs(matrix.diagonal()) + (matrix.diagonal() == 0)))
    assert steps_of("cg", matrix, array(b), b, M="amg") <= 22


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("systems", [(), (3,)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_method(array, method, systems, dtype):
    windy = scipy.sparse.kronsum(*[chain(14, -3.0, 4.0)] * 2)
    matrix = (-diffusion(14, 14) if method in ("cg", "minres") else windy).astype(dtype)
    b, rtol = right_side(196, *systems).astype(dtype) * 1e-25, 1e-4 if dtype == "float32" else 1e-10
    x, info = solve(method, matrix, array(b, dtype), rtol=rtol, M="amg", maxiter=1 if method == "gmres" else 20)
    assert (info, x.dtype) == (0, dtype) and residual(matrix, x, b) <= 1.1 * rtol


@pytest.mark.parametrize("method", METHODS)
def test_dirichlet_rows_from_any_start(array, method):
    matrix, (b, x0) = 3 * SYSTEMS["Dirichlet rows"](), right_side(SIDE**2, 2, 2).T
    x, info = solve(method, matrix, array(b.T), array(x0.T), rtol=1e-9, M="amg", maxiter=2 if method == "gmres" else 25)
    assert info == 0 and residual(matrix, x, b.T) <= 1e-9


@pytest.mark.parametrize("shift", [-3, 0.1])
def test_minres_with_a_shift(array, shift):
    matrix, b = diffusion(16, 16), right_side(256)
    x, info = solve("minres", matrix, array(b), shift=shift, rtol=1e-9, M="amg", maxiter=12 if shift < 0 else 30)
    assert info == 0 and residual(matrix - shift * scipy.sparse.eye_array(256), x, b) <= 1e-9


@pytest.mark.parametrize("is_fixed", [True, False])
def test_elasticity_gains_from_its_modes(array, is_fixed):
    matrix, modes = elasticity(14, 3, 3, is_fixed=is_fixed)
    b = matrix @ right_side(len(modes))
    plain, informed = (
        steps_of("cg", matrix, array(b), b, M=at.linalg.multigrid(matrix, each)) for each in (None, modes)
    )
    assert informed <= 20 and 1.5 * informed < plain


def test_what_will_not_coarsen_gets_a_smoother_and_hubs_stay_small(array):
    easy = at.linalg.multigrid(chain(300, 1.0, 4.0, 1.0))
    assert str(easy).splitlines()[2:] == [f"{0:5} {300:13} {898:13}  smoothed only"]
    assert solve("cg", chain(300, 1.0, 4.0, 1.0), array(np.ones(300)), M=easy, maxiter=8)[1] == 0
    rng = np.random.default_rng(0)
    edges = scipy.sparse.csr_array(
        (np.ones(60_000), (rng.integers(0, 20_000, 60_000), (20_000 * rng.random(60_000) ** 5).astype(int)))
    )
    edges.resize(20_000, 20_000)
    levels = at.linalg.multigrid(graph := laplacian(edges + edges.T, 1e-3))._operator.cycle(-1).hierarchy.levels
    assert sum(each.nnz for level in levels for each in level.matrices) < 5 * graph.nnz


def test_a_matrix_that_is_not_finite(array):
    (matrix := diffusion(9, 9)).data[5] = np.nan
    assert solve("cg", matrix, array(np.ones(81)), M="amg")[1] == -1


def test_the_cycle_is_the_same_every_time_and_everywhere(put):
    matrix, x = scipy.sparse.kronsum(chain(15, -1.3, 2.3), chain(15)) + diffusion(15, 15), right_side(225, 2)
    M, again = (at.linalg.multigrid(matrix) for _ in range(2))
    found = host(M @ put(x))
    assert np.array_equal(found, host(again @ put(x))) and np.array_equal(found[:, 0], host(M.matvec(put(x[:, 0]))))
    np.testing.assert_allclose(found, pickle.loads(pickle.dumps(M)) @ x, rtol=1e-5)
    assert x[:, 1] @ found[:, 0] == pytest.approx(x[:, 0] @ host(M.T @ put(x[:, 1])), rel=1e-11)
    np.testing.assert_allclose(host(M @ put(x.sum(axis=1))), found.sum(axis=1), atol=1e-13)


def test_new_values_keep_the_structure(array):
    matrix, b = diffusion(SIDE, SIDE), right_side(SIDE**2)
    later, M = 5 * matrix + diags_array(np.linspace(0, 0.1, SIDE**2)), at.linalg.multigrid(matrix)
    M @ array(b)
    for changed in (M.with_values(later), M.with_values(later.data)):
        assert str(changed) == str(M) and steps_of("cg", later, array(b), b, M=changed) <= 20
        assert 0.1 < host(changed @ array(b)) @ b / (host(M @ array(b)) @ b) < 0.2
    with pytest.raises(ValueError, match="other entries"):
        M.with_values(scipy.sparse.triu(matrix))


def test_a_matrix_and_a_plan_keep_their_levels(put, monkeypatch):
    A, b = at.SparseMatrix(matrix := diffusion(12, 12)), put(right_side(144))
    plan = at.plan("cg", A, b, M="amg", rtol=1e-9)
    first, other = host(plan(b)[0]), plan.with_values(2 * matrix.data)
    monkeypatch.setattr(Cycle, "__init__", None)
    assert np.array_equal(host(plan(b)[0]), first) and solve("cg", A, b, M="amg")[1] == 0
    np.testing.assert_allclose(2 * host(other(b)[0]), first, atol=1e-7)


def test_the_levels_are_recorded_and_fused(put, tmp_path):
    M = at.linalg.multigrid(matrix := diffusion(16, 16))
    with at.options(record=tmp_path / "calls"):
        assert solve("cg", matrix, put(np.ones(256)), M=M)[1] == 0
    (cycle,) = M._operator._cycles.values()
    used = [state for state in cycle._states.values() if state.ladders]
    assert len(used) >= 6 and len([*tmp_path.glob("calls/*.npz")]) == len(used)
    assert all(fusing(each.serving[1].program, COMBINING) for state in used for each in state.ladders.values())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("is_hard", [False, True])
def test_auto_moves_to_multigrid_where_that_pays(array, monkeypatch, method, is_hard):
    monkeypatch.setattr(solves, "multigrid_steps", lambda *_: (30, 30))
    matrix, b = diffusion(400) if is_hard else chain(400, middle=4.0), np.ones(400)
    x, info = solve(method, A := at.SparseMatrix(matrix), array(b), rtol=1e-8, M="auto")
    assert info == 0 and residual(matrix, x, b) <= 1e-8 and (A._state.cycle[1] is not None) == is_hard


def test_auto_keeps_the_limit_on_steps(array, monkeypatch):
    monkeypatch.setattr(solves, "multigrid_steps", lambda *_: (1, 1))
    steps = []
    assert (
        solve("cg", diffusion(400), array(np.ones(400)), rtol=1e-9, M="auto", maxiter=6, callback=steps.append)[1] == 6
    )
    assert 5 <= len(steps) <= 6


@pytest.mark.parametrize(
    ("modes", "message"),
    [(np.ones((6, 9)), r"shape \(6, 9\)"), (np.full(9, np.nan), "not finite"), (np.ones((9, 13)), "1 to 12")],
)
def test_bad_modes_are_refused(modes, message):
    with pytest.raises(ValueError, match=message):
        at.linalg.multigrid(diffusion(3, 3), modes)


def test_it_serves_other_libraries_solvers(library):
    (xp, theirs), matrix = library, diffusion(SIDE, SIDE)
    A, M, b = at.SparseMatrix(matrix).aslinearoperator(), at.linalg.multigrid(matrix), right_side(SIDE**2)
    for method in (theirs.cg, theirs.gmres):
        assert residual(matrix, host(method(A, xp.asarray(b), rtol=1e-10, M=M, maxiter=40)[0]), b) < 1e-9
    values = theirs.lobpcg(A, xp.asarray(right_side(SIDE**2, 2)), M=M, largest=False, tol=1e-6, maxiter=40)[0]
    np.testing.assert_allclose(np.sort(host(values)), linalg.eigsh(matrix, 2, sigma=0)[0], rtol=1e-8)


@pytest.mark.parametrize("method", ["cg", "minres"])
def test_kept_levels_serve_a_matrix_whose_dirichlet_rows_have_changed(array, method):
    matrix, b = -SYSTEMS["Dirichlet rows"](), right_side(SIDE**2)
    M, later, shift = at.linalg.multigrid(matrix), 2 * matrix, {"shift": 0.001} if method == "minres" else {}
    x, info = solve(method, later, array(b), rtol=1e-9, M=M, maxiter=25, **shift)
    again, info_again = solve(method, later, array(b), array(x), rtol=2e-9, M=M, maxiter=1, **shift)
    assert (info, info_again) == (0, 0) and again == pytest.approx(x)


@pytest.mark.parametrize("digits", [7, 8, 9, 10, 11])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_neumann_matrix_whose_values_were_rounded(array, digits, sign):
    matrix, b = FREE + sign * diags_array(FREE.diagonal() * 10.0**-digits), right_side(SIDE**2)
    assert solve("cg", matrix, array(b - b.mean()), M="amg", maxiter=20)[1] == 0


def test_auto_where_jacobi_cannot_serve(array):
    matrix = SYSTEMS["isolated and empty rows"]()
    b = array(matrix @ np.ones(matrix.shape[0]))
    assert solve("cg", matrix, b, M="auto")[1] == solve("cg", matrix, b, "Mb", M="auto")[1] == 0
    assert solve("cg", chain(600), array(np.ones(600)), M="auto", maxiter=100)[1] == 0


def test_an_array_of_values_keeps_its_order():
    matrix = scipy.sparse.coo_array(chain(50, -1.5, 2.5).tocsc())
    M, x = at.linalg.multigrid(matrix), right_side(50)
    assert M.with_values(matrix.toarray()).with_values(matrix.data) @ x == pytest.approx(M @ x)
    assert "inverted" in str(at.linalg.multigrid(scipy.sparse.csr_array((0, 0))))
