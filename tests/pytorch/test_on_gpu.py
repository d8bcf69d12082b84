"""torch's streams, CUDA graphs and memory."""

import gc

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


def unsorted(values):
    """A graph of one row that gathers from all of 4 columns."""
    edges = torch.tensor([[0, 1, 2, 3], [0] * 4], device=PLACE)
    A = at.SparseMatrix.from_edge_index(edges, (4, 1), torch.tensor(values, device=PLACE))
    A @ torch.ones(4, 2, device=PLACE)
    assert A._stored.edges
    return A


def test_unsorted_edges_serve_another_stream():
    A = unsorted([1.0, 2, 3, 4])
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (A @ torch.ones(4, 2, device=PLACE)).tolist() == [[10, 10]] and A._stored.edges


def test_a_graph_outlives_its_unsorted_edges():
    A, x = unsorted([1.0, 2, 3, 4]), torch.ones(4, 2, device=PLACE)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = A @ x
    del A
    gc.collect()
    others = [unsorted([9.0] * 4) for _ in range(3)]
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
