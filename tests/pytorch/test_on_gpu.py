"""torch's streams, CUDA graphs and memory, and one-off graphs."""

import gc

import numpy as np
import pytest

import autotune_lib as at
from tests.pytorch.cases import CALLS, COLUMNS, ROWS, WEIGHTS, gradients, matrix, tensors, torch

pytestmark = pytest.mark.gpu
PLACE = "cuda"


def test_a_training_step_in_a_cuda_graph():
    (call, shapes), A, graph, stream = CALLS["biased"], matrix(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    inputs = tensors(PLACE, shapes)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        gradients(call(A, *inputs), inputs)
    with torch.cuda.graph(graph, stream=stream):
        captured = gradients(call(A, *inputs), inputs)
    inputs[0].detach().mul_(2)
    graph.replay()
    torch.testing.assert_close(captured, gradients(call(A, *inputs), inputs))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_one_off_graphs_stay_unsorted_until_they_need_more(reduce):
    edges, weights = torch.tensor([COLUMNS, ROWS], device=PLACE), torch.tensor(WEIGHTS, device=PLACE)
    (x,), outcomes = tensors(PLACE, [(5, 3)], "float32"), []

    def outcome(A, spmm=at.spmm):
        y = spmm(A, x, None, reduce)
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y, first, torch.autograd.grad(first.sum(), x)

    for _ in range(5):
        outcomes.append(outcome(A := at.SparseMatrix.from_edge_index(edges, (5, 4), weights)))
    with pytest.raises(ValueError, match="cols holds 5"):
        at.SparseMatrix.from_edge_index(edges + torch.tensor([[1], [0]], device=PLACE), (5, 4), weights)
    compiled = torch.compile(at.spmm, fullgraph=True, backend="aot_eager")
    other = at.SparseMatrix.from_edge_index(edges, (5, 4), weights)
    torch.testing.assert_close(compiled(other, x, None, reduce), outcomes[0][0])
    edges.zero_(), weights.zero_(), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        outcomes.append(outcome(A))
        torch.cuda.synchronize()
    assert A._stored.edges and (A.shape, A.nnz) == ((4, 5), 7)
    outcomes += [outcome(A) for _ in range(40)]
    assert not A._stored.edges and np.array_equal(A.to_scipy().toarray(), matrix().to_scipy().toarray())
    for each in outcomes:
        torch.testing.assert_close(each, outcomes[0])


def one_off(values):
    """A graph of one row that gathers from all of 4 columns."""
    edges = torch.tensor([[0, 1, 2, 3], [0] * 4], device=PLACE)
    for _ in range(4):
        A = at.SparseMatrix.from_edge_index(edges, (4, 1), torch.tensor(values, device=PLACE))
        A @ torch.ones(4, 2, device=PLACE)
    assert A._stored.edges
    return A


def test_a_one_off_graph_keeps_subnormal_sums():
    x = torch.tensor([[1e-42, 1e-39]] * 4)
    torch.testing.assert_close((one_off([1.0, 2, 3, 4]) @ x.to(PLACE)).cpu(), 10 * x[:1], rtol=1e-6, atol=0)


def test_a_graph_outlives_a_one_off_matrix():
    A, x = one_off([1.0, 2, 3, 4]), torch.ones(4, 2, device=PLACE)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = A @ x
    del A
    gc.collect()
    others = [one_off([9.0] * 4) for _ in range(3)]
    graph.replay()
    assert (y.tolist(), len(others)) == ([[10, 10]], 3)


@pytest.mark.parametrize("home", ["cpu", "cuda"])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_reduce_overhead(reduce, home):
    edges = torch.tensor([COLUMNS, ROWS], device=home)

    def forward(A, x):
        return at.spmm(A, x, reduce=reduce).sin()

    compiled, (x,) = torch.compile(forward, mode="reduce-overhead", fullgraph=True), tensors(PLACE, [(5, 8)], "float32")
    torch._dynamo.utils.counters.clear()
    for factor in (1, 2):
        A = at.SparseMatrix.from_edge_index(edges, (5, 4), factor * torch.tensor(WEIGHTS, device=home))
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            x.detach().mul_(-1.1)
            found = gradients(compiled(A, x), x)[0].clone()
            torch.testing.assert_close(found, gradients(forward(A, x), x)[0])
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
