"""A matrix whose own values require a gradient."""

import copy
import pickle

import numpy as np
import pytest

import autotune_lib as at
from tests.pytorch.cases import PRODUCT, SMALL_EDGES, SMALL_VALUES, X, small, torch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def ids(w, lists=SMALL_EDGES):
    return torch.tensor(lists, device=w.device)


WAYS = {
    "from_edges": lambda w: at.SparseMatrix.from_edges(*ids(w), w),
    "from lists": lambda w: at.SparseMatrix.from_edges(*SMALL_EDGES, w),
    "from_edge_index": lambda w: at.SparseMatrix.from_edge_index(ids(w).flip(0), 3, w),
    "with_values": lambda w: small().with_values(w),
    "transposed": lambda w: at.SparseMatrix.from_edges(*ids(w).flip(0), w).T,
    "wrapped": lambda w: at.SparseMatrix(small().with_values(w)),
    "to_edges": lambda w: small().with_values(small().with_values(w).to_edges()[2]),
    "coo": lambda w: at.SparseMatrix(torch.sparse_coo_tensor(ids(w), w, (3, 3))),
    "unsorted coo": lambda w: at.SparseMatrix(torch.sparse_coo_tensor(ids(w).flip(1), w.flip(0), (3, 3))),
    "coalesced": lambda w: at.SparseMatrix(torch.sparse_coo_tensor(ids(w), w, (3, 3)).coalesce()),
    "csr": lambda w: at.SparseMatrix(torch.sparse_csr_tensor(ids(w, [0, 2, 2, 4]), ids(w)[1], w, (3, 3))),
}


def weights(place, numbers=SMALL_VALUES):
    return torch.nn.Parameter(torch.tensor(numbers, device=place))


@pytest.mark.parametrize("way", WAYS)
def test_they_get_their_gradient_whichever_way_they_came_in(place, way):
    w, x = weights(place), torch.tensor(X, device=place)
    (y := at.spmm(WAYS[way](w), x)).sum().backward()
    assert (y.tolist(), w.grad.tolist()) == (PRODUCT, [3, 11, 7, 11])
    assert torch.autograd.grad((WAYS[way](w) @ x[:, 0]).sum(), w)[0].tolist() == [1, 5, 3, 5]


def test_values_of_one_and_of_another_dtype(place):
    w = weights(place, [1.0] * 4)
    (small().with_values(w) @ torch.tensor(X, device=place).double()).sum().backward()
    assert w.grad.tolist() == [3, 11, 7, 11]


def test_repeats_in_a_sparse_tensor(place):
    w, x = weights(place, [1.0, 2, 3]), torch.tensor(X, device=place)
    A = at.SparseMatrix(torch.sparse_coo_tensor(ids(w, [[1, 0, 1], [2, 0, 2]]), w, (2, 3)))
    (A @ x).sum().backward()
    assert (A.nnz, w.grad.tolist()) == (3, [11, 3, 11])
    with pytest.raises(ValueError, match="coalesce it"):
        at.spmm(A, x, reduce="max")


def test_a_matrix_that_is_made_once_follows_the_optimiser(place):
    w, x = weights(place), torch.tensor(X, device=place)
    A, optimiser = at.SparseMatrix.from_edges(*ids(w), w), torch.optim.SGD([w], lr=1)
    for step in range(3):
        now = np.array(SMALL_VALUES) - step * np.array([3, 11, 7, 11])
        wanted = small().with_values(now).to_scipy()
        y = A @ x
        assert y.tolist() == (A @ np.array(X)).tolist() == (wanted @ X).tolist()
        assert (A.T.to_scipy() != wanted.T).nnz == 0
        optimiser.zero_grad()
        y.sum().backward()
        optimiser.step()


def test_a_sparse_parameter_that_is_changed_in_place_is_refused():
    sparse = torch.nn.Parameter(torch.sparse_coo_tensor(SMALL_EDGES, SMALL_VALUES).coalesce())
    A, x = at.SparseMatrix(sparse), torch.tensor(X)
    (A @ x).sum().backward()
    torch.optim.SGD([sparse], lr=1).step()
    with pytest.raises(RuntimeError, match="make the SparseMatrix again"):
        A @ x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda both: pickle.loads(pickle.dumps(both))])
def test_a_copy_of_a_model_learns_its_own_values(place, duplicate):
    original = weights(place)
    w, A = duplicate((original, at.SparseMatrix.from_edges(*ids(original), original)))
    (A @ torch.tensor(X, device=place)).sum().backward()
    assert (original.grad, w.grad.tolist()) == (None, [3, 11, 7, 11])


def test_what_gives_no_gradient_refuses(place):
    A, x = small().with_values(weights(place)), torch.tensor(X, device=place)
    vector, out = x[:, 0].clone(), x[:, 1].clone()
    for call in (
        lambda: at.spmm(A, x, out=x.clone()),
        lambda: at.spmv(A, vector, out=out),
        lambda: at.plan("spmm", A, x),
        lambda: at.plan("spmv", A, vector),
    ):
        with pytest.raises(ValueError, match=r"requires? a gradient"):
            call()
    with torch.no_grad():
        assert (at.spmm(A, x, out=x.clone()).tolist(), at.spmv(A, vector, out=out).tolist()) == (PRODUCT, [11, 0, 29])
    assert at.explain("spmm", A, x).kernel and at.explain("spmv", A, vector).kernel


@pytest.mark.parametrize("way", ["from_edges", "with_values"])
def test_the_gradient_takes_memory_only_for_the_entries(way):
    nodes = 200_000
    w, diagonal = torch.ones(nodes, requires_grad=True), torch.arange(nodes)
    A = at.SparseMatrix.from_edges(diagonal, diagonal, w if way == "from_edges" else None)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        ((A if way == "from_edges" else A.with_values(w)) @ torch.ones(nodes, 2)).sum().backward()
    assert (w.grad == 2).all() and 0 < max(each.cpu_memory_usage for each in profile.events()) < 100 * nodes


def test_to_edges_gives_tensors_back(place):
    rows, cols, values = (torch.tensor(each, device=place) for each in ([2, 0, 2], [1, 0, 1], [1.5, 2, 3]))
    A = at.SparseMatrix.from_edges(rows, cols, values)
    torch.testing.assert_close((A.to_edges(), A.T.to_edges()), ((rows, cols, values), (cols, rows, values)))


@pytest.mark.parametrize("layout", ["to_sparse_coo", "to_sparse_csr", "to_sparse_csc"])
def test_a_sparse_leaf(place, layout):
    sparse = getattr(torch.tensor(small().to_scipy().toarray(), device=place), layout)().requires_grad_()
    (found,) = torch.autograd.grad((at.SparseMatrix(sparse) @ torch.tensor(X, device=place)).sum(), sparse)
    assert found.to_dense().tolist() == [[3, 0, 11], [0, 0, 0], [0, 7, 11]]


@pytest.mark.parametrize("way", ["from_edges", "from lists", "from_edge_index", "with_values", "transposed", "wrapped"])
def test_a_parameter_that_is_unfrozen_later(place, way):
    w, x = weights(place).requires_grad_(False), torch.tensor(X, device=place)
    A, vector = WAYS[way](w), x[:, 0].clone()
    assert not (A @ x).requires_grad and at.plan("spmm", A, x)(x).tolist() == PRODUCT
    assert at.spmv(A, vector, out=vector.clone()).tolist() == [11, 0, 29]
    for each, matrix in (copy.deepcopy((w, A)), (w, A)):
        each.requires_grad_()
        (matrix @ x).sum().backward()
        assert each.grad.tolist() == [3, 11, 7, 11]
    w.requires_grad_(False).mul_(2)
    assert (A @ x / 2).tolist() == PRODUCT


@pytest.mark.parametrize("duplicate", [lambda both: both, lambda both: pickle.loads(pickle.dumps(both))])
def test_a_sparse_parameter_that_is_unfrozen_later(duplicate):
    frozen = torch.nn.Parameter(torch.sparse_coo_tensor(SMALL_EDGES, SMALL_VALUES), requires_grad=False)
    (sparse, A), x = duplicate((frozen, at.SparseMatrix(frozen))), torch.tensor(X)
    compiled = torch.compile(lambda x: A @ x, backend="aot_eager")
    assert (A @ x).numpy().tolist() == compiled(x).numpy().tolist() == PRODUCT
    sparse.requires_grad_()
    (A @ x + compiled(x)).sum().backward()
    assert (sparse.grad.to_dense() / 2).tolist() == [[3, 0, 11], [0, 0, 0], [0, 7, 11]]


def test_a_solve_with_a_parameter_that_is_unfrozen_later(place):
    w, b = weights(place, [2.0, 4.0]).requires_grad_(False), torch.ones(2, device=place)
    plan = at.plan("cg", A := at.SparseMatrix.from_edges([0, 1], [0, 1], w), b)
    assert plan(b)[0].tolist() == pytest.approx([0.5, 0.25])
    w.requires_grad_()
    at.linalg.cg(A, b)[0].sum().backward()
    assert w.grad.tolist() == pytest.approx([-1 / 4, -1 / 16])
    with pytest.raises(ValueError, match="require a gradient"):
        plan(b)


@pytest.mark.parametrize("op", ["spmv", "spmm", "cg"])
def test_a_plan_follows_a_frozen_parameter(place, op):
    w, x = weights(place, [1.0, 1.0]).requires_grad_(False), torch.ones((2, 1) if op == "spmm" else 2, device=place)
    plan = at.plan(op, at.SparseMatrix.from_edges([0, 1], [0, 1], w), x)
    for edit, value in ((lambda: None, 1), (lambda: w.mul_(2), 2), (lambda: w.data.mul_(2), 4)):
        edit()
        assert (1 / plan(x)[0] if op == "cg" else plan(x)).flatten().tolist() == pytest.approx([value] * 2)
    assert plan.explanation.kernel and isinstance(plan, at.Plan) == (op != "cg")
    w.requires_grad_()
    with pytest.raises(ValueError, match="require a gradient"):
        plan(x)
