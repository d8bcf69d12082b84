"""Solves on torch tensors, and their gradients beside those of a dense solve."""

import pytest
from scipy.sparse.linalg import aslinearoperator

import autotune_lib as at
from tests.solvers.systems import METHODS, neumann, right_side, suited

torch = pytest.importorskip("torch")


def system(method, place, *systems):
    entries = suited(method, 3, spread=2).tocoo()
    ids = torch.tensor([entries.row.tolist(), entries.col.tolist()], device=place).flip(1)
    values, b = (
        torch.tensor(each.copy(), device=place, requires_grad=True)
        for each in (entries.data[::-1], right_side(9, *systems))
    )
    return ids, values, b


def gradients(x, *inputs, **settings):
    return torch.autograd.grad((x.sin() * 1e-7).sum(), inputs, **settings)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("systems", "M"), [((), None), ((1,), "function"), ((3,), "jacobi")])
def test_gradients(place, method, systems, M):
    ids, values, b = system(method, place, *systems)
    A = at.SparseMatrix.from_edges(*ids, values, (9, 9))
    x, info = getattr(at.linalg, method)(A, b, rtol=1e-12, M=(lambda v: v / 5) if M == "function" else M)
    wanted = torch.linalg.solve(values.new_zeros(9, 9).index_put(tuple(ids), values), b)
    assert info == 0 and torch.allclose(x, wanted.squeeze(-1))
    torch.testing.assert_close(gradients(x, values, b), gradients(wanted, values, b), rtol=1e-7, atol=1e-18)


def test_second_derivatives_and_a_sparse_tensor(place):
    ids, values, b = system("gmres", place)
    sparse = torch.sparse_coo_tensor(ids, values, (9, 9), check_invariants=True).coalesce()
    found = []
    for x in (at.linalg.gmres(sparse, b, rtol=1e-12)[0], torch.linalg.solve(sparse.to_dense(), b)):
        first = gradients(x, b, create_graph=True)[0]
        found.append(torch.autograd.grad(first.square().sum() * 1e14, (values, b), retain_graph=True))
    torch.testing.assert_close(*found)


def test_an_unknown_gradient_is_an_error(place):
    ids, values, b = system("cg", place)
    x, _ = at.linalg.cg(at.SparseMatrix.from_edges(*ids, values, (9, 9)), b, maxiter=2)
    with pytest.raises(RuntimeError, match="info 2 on the adjoint system"):
        x.sum().backward()
    with pytest.raises(RuntimeError, match="cannot transform a solve"):
        torch.func.grad(lambda b: at.linalg.cg(suited("cg", 3), b)[0].sum())(b)


def test_a_compiled_function_may_solve(place):
    ids, values, b = system("cg", place)
    A = at.SparseMatrix.from_edges(*ids, values.detach().float(), (9, 9))

    def solved(b):
        return at.linalg.cg(A, 2 * b.float())[0] @ A

    assert torch.allclose(found := torch.compile(solved, backend="aot_eager")(b), 2 * b.float(), atol=1e-3)
    assert torch.allclose(torch.autograd.grad(found.sum(), b)[0], torch.full_like(b, 2), atol=1e-3)


def test_the_diagonal_and_a_product_from_the_left(place):
    ids, values, b = system("gmres", place, 2)
    A, dense = at.SparseMatrix.from_edges(*ids, values, (9, 9)), values.new_zeros(9, 9).index_put(tuple(ids), values)
    ours, theirs = ((b.T @ each) * each.diagonal() + b[:, 0] @ each for each in (A, dense))
    torch.testing.assert_close(
        (ours, *gradients(ours, values, b)), (theirs, *gradients(theirs, values, b)), atol=1e-14, rtol=1e-9
    )
    assert A.dtype == "float64"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("M", ["amg", "auto", "kept", "sparse"])
def test_gradients_with_any_preconditioner(place, monkeypatch, method, M):
    monkeypatch.setattr("autotune_lib.multigrid.hierarchy.DENSE_ROWS", 4)
    ids, values, b = system(method, place)
    A = at.SparseMatrix.from_edges(*ids, values, (9, 9))
    M = {"kept": at.linalg.multigrid(A), "sparse": at.SparseMatrix(suited("cg", 3))}.get(M, M)
    x, info = getattr(at.linalg, method)(A, b, rtol=1e-12, M=M)
    wanted = torch.linalg.solve(values.new_zeros(9, 9).index_put(tuple(ids), values), b)
    assert info == 0
    torch.testing.assert_close(gradients(x, values, b), gradients(wanted, values, b), rtol=1e-7, atol=1e-18)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("kind", "systems"), [("ours", ()), ("ours", (2,)), ("dense", ()), ("function", (2,))])
def test_gradients_of_what_an_operator_is_made_of(place, method, kind, systems):
    ids, values, b = system(method, place, *systems)
    dense, step = values.new_zeros(9, 9).index_put(tuple(ids), values), values.new_tensor(0.3, requires_grad=True)
    A, whole = at.SparseMatrix.from_edges(*ids, values, (9, 9)), dense + step * dense.T @ dense
    given = {"ours": A + step * (A.T @ A), "dense": whole, "function": lambda v: whole @ v}[kind]
    x, info = getattr(at.linalg, method)(given, b, rtol=1e-12, M="amg" if kind == "ours" else None)
    found, wanted = (gradients(each, values, step, b, retain_graph=True) for each in (x, torch.linalg.solve(whole, b)))
    assert info == 0
    torch.testing.assert_close(found, wanted, rtol=1e-6, atol=1e-18)
    if kind != "dense":
        with pytest.raises(RuntimeError, match="only first derivatives"):
            gradients(x, values, create_graph=True)


@pytest.mark.parametrize("is_centred", [True, False])
def test_the_gradient_of_a_singular_system_with_multigrid(place, monkeypatch, is_centred):
    monkeypatch.setattr("autotune_lib.multigrid.hierarchy.DENSE_ROWS", 10)
    A, given = at.SparseMatrix(neumann(7)), torch.tensor(right_side(49, 2), device=place)

    def loss(b):
        x = at.linalg.cg(A, b - b.mean(), rtol=1e-11, M="amg")[0]
        return (x - x.mean() * is_centred) @ given[:, 1]

    (gradient,) = torch.autograd.grad(loss(b := given[:, 0].clone().requires_grad_()), b)
    assert float(gradient @ b.detach()) == pytest.approx(float(loss(b.detach())), rel=1e-5)


def test_gradients_that_would_be_wrong_are_refused(place, monkeypatch):
    monkeypatch.setattr("autotune_lib.multigrid.hierarchy.DENSE_ROWS", 10)
    ids, values, b = system("cg", place)
    A, factors = at.SparseMatrix.from_edges(*ids, values, (9, 9)), [2.0]
    x, _ = at.linalg.cg(lambda v: factors[0] * (A @ v), b)
    factors[0] = 3.0
    with pytest.raises(RuntimeError, match="has changed since the solve"):
        x.sum().backward()
    for inner in (A + A, values[:1] * at.SparseMatrix(suited("cg", 3))):
        with pytest.raises(TypeError, match="which it would lose"):
            at.linalg.cg(aslinearoperator(10 * suited("cg", 3)) + inner, b)
    values, b = (torch.tensor(each, device=place) for each in (neumann(7).data, right_side(49)))
    x, _ = at.linalg.cg(
        at.SparseMatrix(neumann(7)).with_values(values.requires_grad_()), b - b.mean(), rtol=1e-11, M="amg"
    )
    with pytest.raises(RuntimeError, match="keep one multigrid"):
        x.sum().backward()
