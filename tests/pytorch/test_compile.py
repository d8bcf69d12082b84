"""torch.compile."""

import gc
import runpy
import weakref

import pytest

import autotune_lib as at
from autotune_lib import paths
from tests.pytorch.cases import BACKEND, CALLS, COLUMNS, ROWS, X_GRADIENT, X, gradients, matrix, small, tensors, torch


@pytest.mark.parametrize("name", CALLS)
def test_every_call_is_one_graph(on_device, name):
    (call, shapes), A = CALLS[name], matrix()
    inputs, compiled = tensors(on_device, shapes), torch.compile(call, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*((y, gradients(y, inputs)) for y in (compiled(A, *inputs), call(A, *inputs))))


def test_a_whole_graph_compiles_and_serves_other_matrices(on_device):
    def layer(A, q, k, v):
        weights = at.softmax(A, at.sddmm(A, q, k))
        return at.spmm(A, v, weights, "mean") + at.attention(A, q, k, v)

    compiled, inputs = torch.compile(layer, fullgraph=True, backend=BACKEND), tensors(on_device, CALLS["attention"][1])
    for edges in [7, 6, 5, 4, 3, 2] * 2:  # more than torch recompiles for
        A = at.SparseMatrix.from_edges(ROWS[:edges], COLUMNS[:edges], shape=(4, 5))
        torch.testing.assert_close(*(gradients(each(A, *inputs), inputs) for each in (compiled, layer)))


class Model(torch.nn.Module):
    def forward(self, x):
        return self.A.T @ (self.A @ x) / self.A.shape[0]


def test_swapping_a_module_s_matrix_stops_recompiling():
    from torch._dynamo.testing import CompileCounterWithBackend

    model, counter, counts = Model(), CompileCounterWithBackend("aot_eager"), []
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    for nodes in [5] * 3 + list(range(6, 18)):
        model.A = at.SparseMatrix.from_edges(
            [*ROWS, *range(nodes)], [*COLUMNS, *range(nodes)], shape=(nodes + 3, nodes)
        )
        inputs = tensors("cpu", [(nodes, 2)])
        torch.testing.assert_close(*(gradients(each(*inputs), inputs) for each in (compiled, model)))
        counts.append(counter.frame_count)
    assert counts[:3] == [1] * 3 and counts[4:] == [counts[4]] * 11


def test_a_matrix_lasts_from_the_forward_pass_to_the_backward_pass_and_no_longer(on_device):
    compiled = torch.compile(lambda A, x: (A @ x).sum(), fullgraph=True, backend=BACKEND)
    for _ in range(2):
        A, x = small(), torch.tensor(X, device=on_device, requires_grad=True)
        loss, stored = compiled(A, x), weakref.ref(A._stored)
        del A
        gc.collect()
        loss.backward()
        assert x.grad.tolist() == X_GRADIENT
    gc.collect()
    assert stored() is None


def test_making_a_matrix_breaks_the_graph_and_stays_right(on_device):
    def step(edges, w, x):
        return at.SparseMatrix.from_edge_index(edges, (5, 4), w) @ x

    compiled, inputs = torch.compile(step, backend="aot_eager"), tensors(on_device, [(7,), (5, 2)])
    for columns in (COLUMNS, COLUMNS[::-1]):
        edges = torch.tensor([columns, ROWS], device=on_device)
        torch.testing.assert_close(*(gradients(each(edges, *inputs), inputs) for each in (compiled, step)))


def test_plans_and_out_break_the_graph_and_stay_right(on_device):
    A, x = small(), torch.tensor(X, device=on_device)
    plan = at.plan("spmm", A, x)

    def step(x):
        return plan(x + 1) + at.spmm(A, x * 2, out=torch.empty_like(x))

    compiled = torch.compile(step, backend="aot_eager")
    assert [compiled(each).tolist() for each in (x, -x)] == [step(each).tolist() for each in (x, -x)]


def test_torch_func_inside():
    A, x = small(), torch.tensor(X)
    for function in (torch.func.grad(lambda x: (A @ x).sum()), torch.vmap(lambda column: A @ column, 1, 1)):
        assert torch.compile(function, backend="aot_eager")(x).tolist() == function(x).tolist()
    with pytest.raises(Exception, match="forward-mode"):
        torch.compile(lambda x: torch.func.jvp(lambda x: A @ x + x, (x,), (x,)), backend="aot_eager")(x)


def test_a_product_from_the_left_is_not_taken_for_one_from_the_right():
    A = small()
    dense, x = torch.tensor(A.to_scipy().toarray()).float(), torch.arange(9.0).view(3, 3)
    found = torch.compile(lambda: (A @ x, x @ A), fullgraph=True, backend="eager")()
    torch.testing.assert_close(found, (dense @ x, x @ dense))


def test_a_torch_that_is_too_old_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1+cu128"))
    with pytest.raises(ImportError, match=r"this is torch 2\.9\.1.* needs 2\.10 or newer"):
        runpy.run_path(str(paths.ROOT / "autotune_lib" / "integrations" / "torch" / "operator.py"))
