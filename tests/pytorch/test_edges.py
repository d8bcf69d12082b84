"""A graph from torch serves its first SpMM calls from its unsorted edges."""

import numpy as np
import pytest

import autotune_lib as at
from tests.pytorch.cases import COLUMNS, ROWS, WEIGHTS, matrix, tensors, torch


def graph(place):
    return at.SparseMatrix.from_edge_index(
        torch.tensor([COLUMNS, ROWS], device=place), (5, 4), torch.tensor(WEIGHTS, device=place)
    )


def outcome(A, x, reduce):
    y = at.spmm(A, x, None, reduce)
    (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return y, first, torch.autograd.grad(first.sum(), x)


def is_sorted(A):
    return bool(A._stored._planners)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_they_stay_unsorted_until_use_has_paid(on_device, reduce):
    edges, weights = torch.tensor([COLUMNS, ROWS], device=on_device), torch.tensor(WEIGHTS, device=on_device)
    A, (x,) = at.SparseMatrix.from_edge_index(edges, (5, 4), weights), tensors(on_device, [(5, 3)], "float32")
    edges.zero_(), weights.zero_()
    outcomes = [outcome(A, x, reduce)]
    compiled = torch.compile(at.spmm, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(A, x, None, reduce), outcomes[0][0])
    assert not is_sorted(A) and (A.shape, A.nnz) == ((4, 5), 7)
    outcomes += [outcome(A, x, reduce) for _ in range(12)]
    assert not A._stored.edges and np.array_equal(A.to_scipy().toarray(), matrix().to_scipy().toarray())
    for each in outcomes:
        torch.testing.assert_close(each, outcomes[-1])


def test_an_id_outside_the_graph_is_refused(on_device):
    with pytest.raises(ValueError, match="cols holds 5"):
        at.SparseMatrix.from_edge_index(torch.tensor([[5], [0]], device=on_device), (5, 4))


def test_a_call_that_only_the_edges_have_served_can_be_captured(emulated, monkeypatch, on_device):
    if on_device != "cpu":
        pytest.skip("it pretends to capture")
    A, x = graph(on_device), torch.ones(5, 2)
    expected = A @ x
    at.sddmm(A, expected, x)
    emulated.capturing = True
    assert is_sorted(A) and (A @ x).equal(expected)
    emulated.capturing = False
    assert (A @ x).equal(expected) and not A._stored.edges


def test_deterministic_mode_never_adds_with_atomics(on_device):
    A = graph(on_device)
    with at.options(deterministic=True):
        A @ torch.ones(5, 2, device=on_device)
    assert not A._stored.edges


def test_subnormal_sums_are_kept(on_device):
    A = at.SparseMatrix.from_edge_index(torch.tensor([[0, 1, 2, 3], [0] * 4], device=on_device), (4, 1))
    x = torch.tensor([[1e-42, 1e-39]] * 4)
    torch.testing.assert_close((A @ x.to(on_device)).cpu(), 4 * x[:1], rtol=1e-6, atol=0)
    assert not is_sorted(A)
