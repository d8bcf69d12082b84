import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from tests.matrices import SMALL

X = np.array([1.0, 2, 3])


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_every_scipy_layout(kind, layout):
    A = at.SparseMatrix(kind(SMALL).asformat(layout))
    assert (A.shape, A.nnz, (A @ X).tolist(), (A.T @ X).tolist()) == ((3, 3), 4, [7, 0, 18], [1, 9, 14])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["to_sparse_csr", "to_sparse_csc", "to_sparse_coo"])
def test_torch_tensors_on_the_host(layout):
    torch = pytest.importorskip("torch")
    A = at.SparseMatrix(getattr(torch.tensor(SMALL.toarray()), layout)())
    assert torch.equal(A @ torch.tensor(X), torch.tensor([7.0, 0, 18], dtype=torch.float64))
    with pytest.raises(ValueError, match="requires a gradient"):
        at.plan("spmv", A, torch.ones(3, requires_grad=True))


def test_later_changes_to_the_source_do_not_reach_it():
    source = SMALL.copy()
    A = at.SparseMatrix(source)
    source.data[:], source.indices[:], A.to_scipy().data[:] = 0, 0, 0
    assert (A @ X).tolist() == [7, 0, 18]


def test_values_follow_the_callers_order():
    A = at.SparseMatrix.from_edges([2, 0, 2, 0], [2, 0, 1, 2], [4, 1, 3, 2])
    assert (A @ X).tolist() == [7, 0, 18]
    assert (A.with_values([40, 10, 30, 20]) @ X).tolist() == [70, 0, 180]
    assert (A.T.with_values([40, 10, 30, 20]) @ X).tolist() == [10, 90, 140]
    assert (pickle.loads(pickle.dumps(A)).with_values([4, 1, 3, 0]) @ X).tolist() == [1, 0, 18]


def test_repeated_edges_stay_separate():
    A = at.SparseMatrix.from_edges([0, 0, 0], [0, 0, 0])
    assert (A.nnz, (A @ np.array([2.0])).tolist()) == (3, [6])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indptr": [0, 3, 2, 4]}, ValueError, "indptr decreases at row 1"),
        ({"indptr": [0, 2, 2, 3]}, ValueError, "indptr ends at 3"),
        ({"indptr": [1, 2, 2, 4]}, ValueError, "indptr starts at 1"),
        ({"indptr": [0, 2, 4]}, ValueError, "indptr has 3 elements"),
        ({"indices": [0, 3, 1, 2]}, ValueError, "indices holds 3"),
        ({"indices": [0, -1, 1, 2]}, ValueError, "indices holds -1"),
        ({"indices": [0, 2**32 + 1, 1, 2]}, ValueError, "indices holds 4294967297"),
        ({"indices": [0.0, 2.0, 1.0, 2.0]}, TypeError, "indices has dtype float64"),
        ({"data": [1, 2, 3]}, ValueError, "values has shape"),
        ({"data": [1j, 2, 3, 4]}, TypeError, "values has dtype complex128"),
        ({"shape": (3, 2**32 + 2)}, ValueError, "each side must be"),
    ],
)
def test_malformed_csr(change, error, message):
    fields = {"format": "csr", "shape": (3, 3), "indptr": [0, 2, 2, 4], "indices": [0, 2, 1, 2], "data": [1, 2, 3, 4]}
    assert (at.SparseMatrix(SimpleNamespace(**fields)) @ X).tolist() == [7, 0, 18]
    with pytest.raises(error, match=message):
        at.SparseMatrix(SimpleNamespace(**fields | change))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0]), "equally long"),
        (([0], [-1]), "cols holds -1"),
        (([5], [0], None, (5, 5)), "rows holds 5"),
        (([0], [2**32 + 1]), "each side must be"),
        (([0], [0], None, (1.5, 2)), "two whole numbers"),
    ],
)
def test_malformed_edges(arguments, message):
    with pytest.raises(ValueError, match=message):
        at.SparseMatrix.from_edges(*arguments)


@pytest.mark.parametrize("thing", [np.eye(2), "graph.mtx", None])
def test_other_things_are_refused(thing):
    with pytest.raises(TypeError, match="not a SciPy, CuPy or torch sparse matrix"):
        at.SparseMatrix(thing)


def test_to_edges_gives_the_order_that_with_values_takes():
    edges = [2, 0, 2, 2], [1, 0, 1, 0], [1.5, 2, 3, 4]
    A = at.SparseMatrix.from_edges(*edges)
    assert tuple(each.tolist() for each in A.to_edges()) == edges
    assert tuple(each.tolist() for each in A.T.to_edges()) == (edges[1], edges[0], edges[2])
    A.to_edges()[2][:] = 0
    assert (A.with_values(2 * A.to_edges()[2]).to_scipy() != 2 * A.to_scipy()).nnz == 0
    assert at.SparseMatrix.from_edges([1], [0]).to_edges()[2].tolist() == [1]


class Tagged(np.ndarray):
    pass


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("kind", [np.asmatrix, np.ma.array, lambda array: array.view(Tagged)])
def test_any_mix_of_numpy_subclasses(kind):
    A, x, product = at.SparseMatrix(SMALL), np.array([[1.0, 2], [3, 4], [5, 6]]), [[11, 14], [0, 0], [29, 36]]
    assert (A @ kind(x)).tolist() == at.spmm(A, x, out=kind(x.copy())).tolist() == product
    assert at.spmm(A, kind(x), np.array([1.0, 2, 3, 4])).tolist() == product
    assert at.sddmm(A, x, kind(x)).tolist() == [5, 17, 39, 61]
    np.testing.assert_array_equal(at.attention(A, kind(x), x, kind(x)), at.attention(A, x, x, x))
    assert at.kernel("gemm")(kind(x), x.T).tolist() == (x @ x.T).tolist()
    assert at.SparseMatrix.from_edge_index(kind(np.array([[0, 2], [1, 1]])), 3).nnz == 2


def test_masked_elements_are_refused():
    A, masked = at.SparseMatrix(SMALL), np.ma.masked_greater([1.0, 2, 3, 4], 2)
    for call in (lambda: A @ masked[:3], lambda: A.with_values(masked)):
        with pytest.raises(ValueError, match="masked elements"):
            call()
