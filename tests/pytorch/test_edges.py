"""A graph from torch serves its first calls from its unsorted edges."""

import numpy as np
import pytest

import autotune_lib as at
from tests.pytorch.cases import CALLS, COLUMNS, ROWS, WEIGHTS, matrix, tensors, torch


def graph(place):
    return at.SparseMatrix.from_edge_index(
        torch.tensor([COLUMNS, ROWS], device=place), (5, 4), torch.tensor(WEIGHTS, device=place)
    )


def outcome(A, x, reduce):
    y = at.spmm(A, x, None, reduce)
    (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return y, first, torch.autograd.grad(first.sum(), x)


def is_sorted(A):
    return bool(A._stored._states)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_they_stay_unsorted_until_use_has_paid(on_device, in_step, reduce):
    edges, weights = torch.tensor([COLUMNS, ROWS], device=on_device), torch.tensor(WEIGHTS, device=on_device)
    A, (x,) = at.SparseMatrix.from_edge_index(edges, (5, 4), weights), tensors(on_device, [(5, 3)], "float32")
    edges.zero_(), weights.zero_()
    outcomes = [outcome(A, x, reduce)]
    compiled = torch.compile(at.spmm, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(A, x, None, reduce), outcomes[0][0])
    assert not is_sorted(A) and (A.shape, A.nnz) == ((4, 5), 7)
    outcomes += [outcome(A, x, reduce) for _ in range(24)]
    assert not A._stored.edges and np.array_equal(A.to_scipy().toarray(), matrix().to_scipy().toarray())
    for each in outcomes:
        torch.testing.assert_close(each, outcomes[-1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("name", [name for name in CALLS if "vector" not in name and name != "spmv"])
def test_they_serve_every_call_but_spmv(on_device, name, dtype):
    """On a graph with long rows and columns, as well as short and empty ones."""
    (call, shapes), random = CALLS[name], torch.Generator().manual_seed(0)
    edges = torch.stack([(torch.rand(900, generator=random) ** 4 * count).long() for count in (50, 40)]).to(on_device)
    lengths = {4: 41, 5: 52, 7: 900}
    inputs = tensors(on_device, [(lengths.get(shape[0], shape[0]), *shape[1:]) for shape in shapes], dtype)
    A, found = at.SparseMatrix.from_edge_index(edges, (52, 41)), []
    for each in (A, at.SparseMatrix.from_edge_index(edges.int(), (52, 41))):
        found.append(
            [
                result := call(each, *inputs),
                *torch.autograd.grad(result, inputs, torch.ones_like(result).cumsum(0) / 32),
            ]
        )
    tolerance = {"float64": 1e-13, "float32": 4e-5, "bfloat16": 0.02}[dtype]
    for ours, expected in zip(*found, strict=True):
        assert (ours - expected).abs().max() <= tolerance * (1 + expected.abs().max())
    assert not is_sorted(A)


def test_wrong_operands_get_a_plan_s_messages(on_device):
    A, x = graph(on_device), torch.ones(5, 2, device=on_device)
    A @ x
    for wrong, message in [(x[:4], "the matrix has 5 columns"), (x.long(), "dtype int64"), (x.to_sparse(), "sparse")]:
        with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
            graph(on_device) @ wrong
    with pytest.raises(ValueError, match="which float32 cannot hold"):
        at.attention(graph(on_device), x[:4], x, x, scale=1e300)
    assert (A @ torch.ones(11, device=on_device)[1:].view(5, 2)).equal(A @ x)


def test_an_id_outside_the_graph_is_refused(on_device):
    with pytest.raises(ValueError, match="cols holds 5"):
        at.SparseMatrix.from_edge_index(torch.tensor([[5], [0]], device=on_device), (5, 4))


def test_a_call_that_only_the_edges_have_served_can_be_captured(emulated, monkeypatch, on_device):
    if on_device != "cpu":
        pytest.skip("it pretends to capture")
    A, x = graph(on_device), torch.ones(5, 2)
    expected = A @ x
    at.explain("spmv", A, x[:, 0])
    emulated.capturing = True
    assert is_sorted(A) and (A @ x).equal(expected)
    emulated.capturing = False
    assert (A @ x).equal(expected) and not A._stored.edges


def test_deterministic_mode_sums_in_a_fixed_order(on_device):
    A = graph(on_device)
    with at.options(deterministic=True):
        A @ torch.ones(5, 2, device=on_device)
    assert not A._stored.edges


def test_subnormal_sums_are_kept(on_device):
    A = at.SparseMatrix.from_edge_index(torch.tensor([[0, 1, 2, 3], [0] * 4], device=on_device), (4, 1))
    x = torch.tensor([[1e-42, 1e-39]] * 4)
    torch.testing.assert_close((A @ x.to(on_device)).cpu(), 4 * x[:1], rtol=1e-6, atol=0)
    assert not is_sorted(A)
