"""A matrix, and its `aslinearoperator`, in the solvers of SciPy and CuPy."""

import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.matrix.generators import Stencil
from benchmarks import solves
from benchmarks.pagerank import pagerank
from benchmarks.tables import all_of
from tests.matrices import SMALL

LAPLACIAN = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(40, 40))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("solver", ["cg", "gmres"])
def test_linear_systems(library, solver, dtype):
    (xp, linalg), wanted = library, np.linspace(-1, 1, 40)
    x, status = getattr(linalg, solver)(
        at.SparseMatrix(LAPLACIAN.astype(dtype)).aslinearoperator(), xp.asarray(LAPLACIAN @ wanted, dtype)
    )
    assert (status, x.dtype) == (0, dtype) and x.tolist() == pytest.approx(wanted, abs=1e-3)


def test_the_largest_eigenvalues(library):
    values, _ = library[1].eigsh(at.SparseMatrix(LAPLACIAN).aslinearoperator(), k=2)
    assert sorted(values.tolist()) == pytest.approx(2.5 + 2 * np.cos(np.pi * np.array([2, 1]) / 41))


def test_the_operators_algebra():
    operator, dense = at.SparseMatrix(SMALL[:, 1:]).aslinearoperator(), SMALL.toarray()[:, 1:]
    for x in ([1, 2], [[1], [2]], [[1, 2, 3], [4, 5, 6]], [1j, 2]):
        assert np.array_equal(operator @ x, dense @ x)
        assert np.array_equal((2 * operator.T @ operator) @ x, 2 * dense.T @ dense @ x)
    assert np.array_equal(operator.rmatvec([1, 2, 3]), dense.T @ [1, 2, 3])
    with pytest.raises(TypeError, match="float32 or float64"):
        at.SparseMatrix(SMALL).aslinearoperator("int32")


ALGEBRA = {
    "scaled": lambda a, eye: 2 * a - a * np.float64(0.5) + a / 4,
    "normal": lambda a, eye: a.T @ a,
    "sum": lambda a, eye: -a + a.T @ (a + a),
    "transposed product": lambda a, eye: (a @ (3 * a.T) @ a).T,
    "complex": lambda a, eye: (1j * a + a.T).T,
    "with another library's": lambda a, eye: eye - a @ eye + eye @ a.T,
}


@pytest.mark.parametrize("name", ALGEBRA)
def test_sums_and_products_stay_where_the_vector_is(library, name):
    (xp, linalg), dense, x = library, SMALL.toarray(), np.array([1.0, 2, 3])
    operator = at.SparseMatrix(SMALL).aslinearoperator()
    eye = linalg.aslinearoperator(xp.eye(3)) if xp is np else operator**0
    combined, wanted = ALGEBRA[name](operator, eye), ALGEBRA[name](dense, np.eye(3))
    results = [combined @ xp.asarray(x), xp.asarray(x) @ combined, combined.rmatvec(xp.asarray(x))]
    assert all(isinstance(each, xp.ndarray) for each in results)
    assert [each.tolist() for each in results] == [
        each.tolist() for each in (wanted @ x, x @ wanted, x @ wanted.conj())
    ]
    assert (operator**2 @ xp.asarray(x)).tolist() == (dense @ dense @ x).tolist()


@pytest.mark.parametrize(("example", "words"), [("conjugate_gradients", "converged"), ("pagerank", "sum to 1.000")])
def test_examples(example, words):
    assert words in subprocess.check_output([sys.executable, paths.ROOT / "examples" / f"{example}.py"], text=True)


def test_the_pagerank_study_ranks_alike_on_both_sides(library):
    line = pagerank(Stencil(generate="stencil", points=5, side=12).build(library[0]))
    assert line["steps"] == line["peer_steps"] > 9


def test_the_solves_study_solves_on_both_sides(library):
    matrix, lines = Stencil(generate="stencil", points=7, side=7).build(library[0]), []
    for coefficients, values, solvers in solves.systems_on(matrix, is_generated=True):
        native = import_module(library[1].__package__.removesuffix(".linalg")).csr_matrix(
            (values, matrix.indices, matrix.indptr)
        )
        about = {"matrix": "stencil", "coefficients": coefficients}
        lines += [about | solves.compared(each, native, lambda: 0, 0) for each in solvers]
    assert [line["solver"] for line in lines] == ["cg", "minres", "bicgstab", "gmres"]
    assert all(line["steps"] > 9 and line["peer_residual"] < 2e-8 for line in lines)
    assert "| CG | small |" in all_of("solves", lines)


@pytest.mark.parametrize("solver", ["cg", "gmres", "minres", "lsmr"])
def test_their_solvers_take_a_matrix_itself(library, solver):
    (xp, linalg), wanted = library, np.linspace(-1, 1, 40)
    x = getattr(linalg, solver)(at.SparseMatrix(LAPLACIAN), xp.asarray(LAPLACIAN @ wanted))[0]
    assert x.tolist() == pytest.approx(wanted, abs=1e-3)


def test_a_matrix_as_an_operator(library):
    xp, dense = library[0], SMALL.toarray()[:, 1:]
    A = at.SparseMatrix.from_edges(*map(xp.asarray, ([0, 2, 2, 1, 1], [1, 0, 1, 1, 1], np.float32([2, 3, 4, 7, -7]))))
    assert (A.dtype, A.diagonal().dtype, A.diagonal().tolist()) == ("float32", "float32", [0, 0])
    assert A.with_values(xp.arange(5.0)).T.diagonal().tolist() == [0, 7] and isinstance(A.diagonal(), xp.ndarray)
    assert A.matvec(xp.asarray([[1], [2]])).tolist() == (dense @ [[1], [2]]).tolist()
    for x in (np.arange(3.0), np.arange(6.0).reshape(2, 3)):
        assert (xp.asarray(x) @ A).tolist() == (x @ dense).tolist()
    assert A.rmatvec(xp.arange(3)).tolist() == (np.arange(3) @ dense).tolist()
