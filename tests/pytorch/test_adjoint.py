"""Gradients of solves whose transposed system is unlike their own."""

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from tests.solvers.systems import METHODS, chain, neumann, right_side, suited

torch = pytest.importorskip("torch")
EACH = pytest.mark.parametrize("method", METHODS)


def leaves(matrix, b, place, dtype=torch.float64):
    """The matrix with learned values, the same as a dense tensor, the values and b."""
    entries = scipy.sparse.coo_array(matrix)
    ids = torch.tensor([entries.row.tolist(), entries.col.tolist()], device=place)
    values, b = (torch.tensor(each, dtype=dtype, device=place, requires_grad=True) for each in (entries.data, b))
    dense = values.new_zeros(entries.shape).index_put(tuple(ids), values).double()
    return at.SparseMatrix.from_edges(*ids, values, entries.shape), dense, values, b


def assert_same_gradients(x, wanted, *inputs, loss=lambda x: x.cos().sum() + x[1].sum(), within=1e-6):
    for ours, theirs in zip(*(torch.autograd.grad(loss(each), inputs) for each in (x, wanted)), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=within * max(1, float(theirs.abs().max())))


@pytest.mark.parametrize("method", ["cg", "minres"])
@pytest.mark.parametrize("M", [None, "jacobi", lambda v: v / 2], ids=["plain", "jacobi", "function"])
@pytest.mark.parametrize("rows", [3, 24])
def test_dirichlet_rows(place, method, M, rows):
    matrix = chain(rows, ends=1.0).tolil()
    matrix[0, 1] = matrix[-1, -2] = 0
    A, dense, values, b = leaves(matrix, np.r_[0, np.full(rows - 2, 2.0), 0], place)
    x, info = getattr(at.linalg, method)(A, b, rtol=1e-10, M=M)
    assert info == 0
    assert_same_gradients(x, torch.linalg.solve(dense, b), values, b)


def test_an_asymmetry_that_penalty_rows_hide(place):
    matrix = chain(6, ends=1e9).tolil()
    matrix[0, 1] = matrix[-1, -2] = 0
    A, dense, values, b = leaves(matrix, np.r_[0, np.ones(4), 0], place)
    x, _ = at.linalg.cg(A, b, rtol=1e-12, M="jacobi")
    assert_same_gradients(x, torch.linalg.solve(dense, b), values, b)


@pytest.mark.parametrize(("start", "M"), [(0.0, None), (5.5, "jacobi")])
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_a_shift(place, start, M, is_symmetric):
    matrix = chain(7).tolil()
    matrix[0, 1] = -1.0 * is_symmetric
    A, dense, values, b = leaves(matrix, np.r_[0, right_side(6)], place)
    shift, eye = torch.tensor(start, device=place, requires_grad=True), torch.eye(7, device=place)
    for given, inputs in ((A, (shift, values, b)), (matrix.tocsr(), (shift,))):
        x, info = at.linalg.minres(given, b if given is A else b.detach(), shift=shift, rtol=1e-11, M=M)
        assert info == 0
        assert_same_gradients(
            x, torch.linalg.solve((dense if given is A else dense.detach()) - shift * eye, b), *inputs
        )
    with pytest.raises(ValueError, match="shift requires a gradient"):
        at.plan("minres", matrix.tocsr(), b, shift=shift)


def test_the_second_derivative_in_a_shift():
    b, shift = torch.tensor(right_side(5)), torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda s: at.linalg.minres(chain(5), b, shift=s, rtol=1e-13)[0], shift)


@pytest.mark.parametrize("method", ["bicgstab", "gmres"])
@pytest.mark.parametrize("kind", ["function", "outside torch", "rmatvec"])
def test_an_exact_preconditioner(place, method, kind):
    A, dense, values, b = leaves(chain(25, -1.9, 2, -0.1), np.ones(25), place)
    inverse, calls = dense.detach().inverse(), []

    def function(v):
        calls.append(None)
        return inverse @ (v if kind == "function" else torch.tensor(v.cpu().numpy(), device=place))

    operator = type("Operator", (), {"matvec": staticmethod(function), "rmatvec": staticmethod(inverse.T.mv)})()
    x, info = getattr(at.linalg, method)(A, b, M=operator if kind == "rmatvec" else function, rtol=1e-9, maxiter=3)
    assert info == 0
    assert_same_gradients(x, torch.linalg.solve(dense, b), values, b)
    assert kind == "outside torch" or len(calls) < 10


@EACH
def test_a_warm_start_with_few_steps(place, method):
    A, dense, values, b = leaves(suited(method, 6, spread=2), right_side(36), place)
    wanted, short = torch.linalg.solve(dense, b), {"restart": 2} if method == "gmres" else {}
    x, info = getattr(at.linalg, method)(A, b, wanted, rtol=1e-9, maxiter=5, **short)
    assert info == 0
    assert_same_gradients(x, wanted, values, b)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-6), (torch.float64, 1e-15)])
def test_a_tolerance_that_only_the_forward_solve_can_meet(place, dtype, rtol):
    matrix, wanted = chain(40), (-1.0) ** np.arange(40)
    A, dense, values, b = leaves(matrix, matrix @ wanted, place, dtype)
    x, info = at.linalg.cg(A, b, b.new_tensor(wanted), rtol=rtol)
    weights = b.new_tensor(np.linspace(1, 2, 40))
    assert info == 0
    exact = torch.linalg.solve(dense, b.double())
    assert_same_gradients(x, exact, values, b, loss=lambda x: (x * weights).sum(), within=1e-4)


def test_an_x_that_is_no_solution_gives_the_matrix_no_gradient(place):
    A, _, _, b = leaves(scipy.sparse.diags_array([1.0, 2, 3]), np.ones(3), place)
    x, info = at.linalg.cg(A, b, maxiter=1)
    with pytest.raises(RuntimeError, match="x is no solution"):
        x[0].backward()
    assert info == 1


@EACH
@pytest.mark.parametrize(("dtype", "within"), [(torch.float64, 1e-4), (torch.float32, 1e-3)])
def test_a_neumann_problem(place, method, dtype, within):
    matrix, b = neumann(5) * 0.37, right_side(25, 3)
    b = torch.tensor(b - b.mean(axis=0), dtype=dtype, device=place, requires_grad=True)
    x, info = getattr(at.linalg, method)(matrix.astype(str(dtype)[6:]), b)
    wanted = b.new_tensor(np.linalg.pinv(matrix.toarray(), 1e-9)) @ b
    assert info == 0
    assert_same_gradients(x, wanted, b, loss=lambda x: x[0, 0] + x[:, 1].sum() + x[1, 2] - x[2, 2], within=within)


@EACH
@pytest.mark.parametrize("M", [None, "jacobi", "function"])
def test_a_singular_matrix_whose_null_space_moves(place, method, M):
    """Its gradient is that of the solution which the solve picks, as differences find it."""
    weights = torch.tensor(1 + np.random.default_rng(0).random((4, 6)), device=place, requires_grad=True)
    rows, cols = (torch.tensor(each, device=place) for each in chain(6).nonzero())
    start, fixed = torch.tensor(right_side(6), device=place), torch.linspace(1, 2, 6, device=place).double()

    def loss(weights):
        edges, left, right, u = weights
        steps = torch.eye(6, device=place).double().diff(dim=0)
        dense = (right if method in ("cg", "minres") else left)[:, None] * (steps.T * edges[:5] @ steps) * right
        A = at.SparseMatrix.from_edges(rows, cols, dense[rows, cols])
        x, info = getattr(at.linalg, method)(A, dense @ u, start, rtol=1e-12, M=fixed.mul if M == "function" else M)
        assert info == 0
        return x[0] + x.square().sum()

    (found,), direction = torch.autograd.grad(loss(weights), weights), weights.new_tensor(right_side(4, 6))
    with torch.no_grad():
        difference = (loss(weights + 1e-5 * direction) - loss(weights - 1e-5 * direction)) / 2e-5
    assert float((found * direction).sum()) == pytest.approx(float(difference), rel=1e-4)


def test_a_small_eigenvalue_is_not_taken_for_zero(place):
    matrix = chain(12, ends=1.0) + 2.0**-18 * scipy.sparse.eye_array(12)
    A, dense, _, b = leaves(matrix, np.r_[1, np.zeros(10), -1], place, torch.float32)
    x, info = at.linalg.cg(A, b)
    assert info == 0
    assert_same_gradients(x, torch.linalg.solve(dense, b.double()), b, loss=lambda x: x[0], within=1e-4)


def test_what_a_singular_system_leaves_unknown(place):
    A, _, _, b = leaves(neumann(3), np.r_[1, np.zeros(7), -1], place)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(at.linalg.cg(A, b)[0][0], b, create_graph=True)
    with pytest.raises(RuntimeError, match="independent of its null space"):
        at.linalg.gmres(A, b, M=lambda v: v.detach() / 2)[0][0].backward()


def test_a_residual_that_only_rounding_has_made_small_gives_no_gradient(place, monkeypatch):
    from autotune_lib.api.solves import Systems

    A, _, _, b = leaves(neumann(3), np.r_[1, np.zeros(7), -1], place)
    x, _ = at.linalg.gmres(A, b, M=lambda v: v.detach() / 2)
    monkeypatch.setattr(Systems, "solve", lambda *_: (torch.full_like(b, 1e15), 0))
    with pytest.raises(RuntimeError, match="no method solves the adjoint system"):
        x[0].backward()
