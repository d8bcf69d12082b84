"""Gradients, torch.compile and autocast. Tensors are on the GPU if there is one."""

import gc
import runpy

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.runtime import planner
from tests.conftest import HAS_GPU

torch = pytest.importorskip("torch")
PLACE = "cuda" if HAS_GPU else "cpu"
# Unsorted, with a repeat, an empty row and an unused column.
ROWS, COLUMNS, WEIGHTS = [3, 0, 3, 1, 0, 3, 1], [2, 4, 0, 1, 0, 2, 2], [2.0, -1, 0.5, 3, 1.5, 1, -2]
CALLS = {
    "spmm": (at.spmm, [(5, 3)]),
    "matmul": (lambda A, x: A @ x, [(5, 3)]),
    "mean": (lambda A, x, w: at.spmm(A, x, w, "mean"), [(5, 2, 3), (7,)]),
    "heads": (at.spmm, [(5, 2, 3), (7, 2)]),
    "max": (lambda A, x: at.spmm(A, x, reduce="max"), [(5, 3)]),
    "max of heads": (lambda A, x, w: at.spmm(A, x, w, "max"), [(5, 2, 3), (7, 2)]),
    "sddmm": (at.sddmm, [(4, 2, 3), (5, 2, 3)]),
    "softmax": (at.softmax, [(7,)]),
    "attention": (at.attention, [(4, 3), (5, 3), (5, 2)]),
    "biased": (lambda A, q, k, v, b: at.attention(A, q, k, v, 0.7, b), [(4, 2, 3), (5, 2, 3), (5, 2, 1), (7, 2)]),
}


def matrix():
    return at.SparseMatrix.from_edges(ROWS, COLUMNS, WEIGHTS, (4, 5))


def tensors(shapes, dtype="float64"):
    random = np.random.default_rng(0)
    kind = {"dtype": getattr(torch, dtype), "device": PLACE, "requires_grad": True}
    return [torch.tensor(random.normal(size=shape), **kind) for shape in shapes]


def gradients(result, inputs):
    return torch.autograd.grad(result.float().sin().sum(), inputs)


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(name):
    (call, shapes), A = CALLS[name], matrix()
    assert torch.autograd.gradcheck(lambda *inputs: call(A, *inputs), tensors(shapes), nondet_tol=1e-12)
    if "max" not in name:
        assert torch.autograd.gradgradcheck(lambda *xs: call(A, *xs), tensors(shapes), nondet_tol=1e-12, fast_mode=True)


def test_opcheck():
    from autotune_lib.integrations.torch_calls import ops

    A, (q, k, scores) = matrix(), tensors([(4, 2, 3), (5, 2, 3), (7, 2)])
    key = A._handle.key
    torch.library.opcheck(ops.spmm.registered, (key, 4, False, k, scores, "max"))
    torch.library.opcheck(ops.sddmm.registered, (key, 7, q, k))
    torch.library.opcheck(ops.softmax.registered, (key, scores))
    torch.library.opcheck(ops.attention.registered, (key, 7, q, k, k, None, scores))


def test_a_whole_graph_compiles_and_serves_other_matrices():
    def layer(A, q, k, v):
        weights = at.softmax(A, at.sddmm(A, q, k))
        return at.spmm(A, v, weights, "mean") + at.attention(A, q, k, v)

    compiled = torch.compile(layer, fullgraph=True, backend="inductor" if HAS_GPU else "aot_eager")
    for edges in [7, 6, 5, 4, 3, 2] * 2:  # more than torch recompiles for
        A, inputs = (
            at.SparseMatrix.from_edges(ROWS[:edges], COLUMNS[:edges], shape=(4, 5)),
            tensors(CALLS["attention"][1]),
        )
        torch.testing.assert_close(*(gradients(each(A, *inputs), inputs) for each in (compiled, layer)))


@pytest.mark.parametrize("name", ["heads", "max", "sddmm", "softmax", "biased"])
def test_autocast(name):
    (call, shapes), A = CALLS[name], matrix()
    inputs = tensors(shapes, "float32")
    with torch.autocast(PLACE, torch.bfloat16):
        result = call(A, *inputs)
    assert result.dtype == (torch.float32 if name == "softmax" else torch.bfloat16)
    torch.testing.assert_close(gradients(result, inputs), gradients(call(A, *inputs), inputs), atol=0.1, rtol=0.05)


def test_entries_that_tie_for_a_maximum_share_its_gradient():
    x = torch.tensor([[1.0], [1.0], [-torch.inf]], device=PLACE, requires_grad=True)
    at.spmm(at.SparseMatrix.from_edges([0, 0, 0], [0, 1, 2]), x, reduce="max").sum().backward()
    assert x.grad.ravel().tolist() == [0.5, 0.5, 0]


def test_the_backward_pass_keeps_its_matrix_and_options(monkeypatch):
    seen, (x,) = [], tensors([(5, 1)])
    monkeypatch.setattr(planner, "current_options", lambda now=planner.current_options: seen.append(now()) or seen[-1])
    with at.options(margin=0.5):
        y = matrix() @ x
    gc.collect()
    torch.use_deterministic_algorithms(True)
    try:
        y.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert x.grad.ravel().tolist() == [2, 3, 1, 0, -1]
    assert [(each.margin, each.deterministic) for each in seen] == [(0.5, False), (0.5, True)]


def test_messages_flow_from_source_to_target():
    A = at.SparseMatrix.from_edge_index(torch.tensor([[0, 2], [1, 1]], device=PLACE), (3, 2))
    assert (A @ torch.tensor([[1.0], [10], [100]], device=PLACE)).tolist() == [[0], [101]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, x: at.spmm(A, x, out=torch.empty_like(x[:4])), ValueError, "requires a gradient"),
        (lambda A, x: at.spmm(A, x, np.ones(7)), TypeError, "values must be a torch array"),
        (lambda A, x: at.spmm(A, x[:3]), ValueError, "X has shape"),
        (lambda A, x: at.attention(A, x[:4], x, x, x[0, 0]), TypeError, "scale has no gradient"),
        (lambda A, x: at.SparseMatrix.from_edge_index(x.long(), 5), ValueError, r"\(2, edges\)"),
        (lambda A, x: at.SparseMatrix.from_edge_index(x[:2].long(), 5, x[0]), ValueError, "keeps no gradient"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(matrix(), *tensors([(5, 3)]))


@pytest.mark.parametrize("example", ["gcn", "graph_transformer"])
def test_the_examples_match_pytorch_geometric(example, capsys):
    pytest.importorskip("torch_geometric")
    runpy.run_path(str(paths.ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert "match PyTorch Geometric" in capsys.readouterr().out


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph():
    (call, shapes), A, graph, stream = CALLS["biased"], matrix(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    inputs = tensors(shapes)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        gradients(call(A, *inputs), inputs)
    with torch.cuda.graph(graph, stream=stream):
        captured = gradients(call(A, *inputs), inputs)
    inputs[0].detach().mul_(2)
    graph.replay()
    torch.testing.assert_close(captured, gradients(call(A, *inputs), inputs))


@pytest.mark.parametrize("kind", ["gcn", "sage", "transformer"])
def test_the_applications_study_trains_alike_on_both_sides(kind):
    pytest.importorskip("torch_geometric")
    from autotune_lib.studies.apps import minibatches, training

    keys = torch.randperm(1600, generator=torch.Generator().manual_seed(0))[:200].sort().values.to(PLACE)
    edge_index = torch.stack([keys % 40, keys // 40])
    lines = [*training.measure(kind, edge_index, 40), *minibatches.measure(kind, edge_index, 40, count=5)]
    assert [(line["app"], line["peer"][:4]) for line in lines] == [(kind, "pyg_"), (f"minibatch_{kind}", "pyg_")]
    for batch in minibatches.sampled(edge_index, 40, 2):
        sources, targets = batch.nodes[batch.edge_index]
        assert torch.isin(40 * targets + sources, keys).all()


@pytest.mark.gpu
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_one_off_graphs_stay_unsorted_until_they_need_more(reduce):
    edges, weights = torch.tensor([COLUMNS, ROWS], device=PLACE), torch.tensor(WEIGHTS, device=PLACE)
    (x,), outcomes = tensors([(5, 3)], "float32"), []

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
    assert A._edges and (A.shape, A.nnz) == ((4, 5), 7)
    outcomes += [outcome(A) for _ in range(40)]
    assert not A._edges and np.array_equal(A.to_scipy().toarray(), matrix().to_scipy().toarray())
    for each in outcomes:
        torch.testing.assert_close(each, outcomes[0])
