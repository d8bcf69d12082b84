"""torch.func, forward mode and the tracers: each is right, or refused by name."""

import gc
import subprocess
import sys

import pytest

import autotune_lib as at
from tests.pytorch.cases import (
    CALLS,
    HAS_JIT,
    PRODUCT,
    SMALL_EDGES,
    SMALL_VALUES,
    X_GRADIENT,
    X,
    matrix,
    small,
    tensors,
    torch,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
forward_ad = torch.autograd.forward_ad


def make_fx(function, x, **settings):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **settings)(x)


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    **({"jit.trace": torch.jit.trace} if HAS_JIT else {}),
    "make_fx": make_fx,
    "make_fx before dispatch": lambda function, x: make_fx(function, x, pre_dispatch=True),
    "export": lambda function, x: torch.export.export(Layer(function), (x,)).module(),
}


@pytest.mark.parametrize("name", CALLS)
def test_jacrev_agrees_with_autograd(place, name):
    (call, shapes), A = CALLS[name], matrix()
    inputs = tuple(each.detach() for each in tensors(place, shapes))
    found = torch.func.jacrev(lambda *xs: call(A, *xs), tuple(range(len(inputs))))(*inputs)
    torch.testing.assert_close(found, torch.autograd.functional.jacobian(lambda *xs: call(A, *xs), inputs))


@pytest.mark.parametrize("name", CALLS)
def test_vmap_of_any_operand_and_its_gradient(place, name):
    (call, shapes), A = CALLS[name], matrix()
    for batched in range(len(shapes)):
        inputs = tensors(place, [(*shape, 2) if i == batched else shape for i, shape in enumerate(shapes)])

        def of_sample(sample, inputs=inputs, batched=batched):
            return call(A, *inputs[:batched], sample, *inputs[batched + 1 :])

        found = torch.vmap(of_sample, -1)(inputs[batched])
        wanted = torch.stack([of_sample(sample) for sample in inputs[batched].unbind(-1)])
        torch.testing.assert_close(*[(y, torch.autograd.grad(y.sin().sum(), inputs)) for y in (found, wanted)])


def test_grad_of_a_function_that_makes_its_matrix(place):
    edges, w, x = (torch.tensor(each, device=place) for each in (SMALL_EDGES, SMALL_VALUES, X))

    def loss(w, x, edges):
        return at.spmm(at.SparseMatrix.from_edges(*edges, w), x).sum()

    assert [each.tolist() for each in torch.func.grad(loss, (0, 1))(w, x, edges)] == [[3, 11, 7, 11], X_GRADIENT]
    with pytest.raises(RuntimeError, match="vmap cannot batch a matrix's indices"):
        torch.vmap(loss, (None, None, 0))(w, x, edges[None])


@pytest.mark.parametrize(
    "call",
    [
        lambda A, x: at.spmm(A, x),
        lambda A, x: A @ x[:, 0],
        lambda A, x: A.with_values(x.ravel()[:4]) @ torch.ones_like(x),
        lambda A, x: at.spmm(A, x, out=torch.empty(3, 2, device=x.device)),
    ],
)
def test_forward_mode_is_refused(place, call):
    A, x = small(), torch.tensor(X, device=place)
    call(A, x)
    with forward_ad.dual_level(), torch.no_grad():
        assert at.spmm(A, x).tolist() == PRODUCT
        with pytest.raises(NotImplementedError, match="forward-mode"):
            call(A, forward_ad.make_dual(x, torch.ones_like(x)))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: call(A, x), (x,), (x,))


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_is_right_while_its_matrix_lives(place, tracer):
    matrices, x = [small()], torch.tensor(X, device=place)

    def function(x):
        return at.spmm(matrices[0], x) + matrices[0].with_values(x.ravel()[:4]).T @ x

    function(x)
    traced = TRACERS[tracer](function, x)
    assert traced(2 * x).tolist() == function(2 * x).tolist() == [[26, 36], [60, 72], [146, 184]]
    matrices[0] = small()
    gc.collect()
    with pytest.raises(RuntimeError, match="only in the process that traced it"):
        traced(x)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_refuses_what_it_cannot_see(place, tracer):
    A, x = small(), torch.tensor(X, device=place)
    plan, of_vectors = at.plan("spmm", A, x), at.plan("spmv", A, vector := x[:, 0].clone())
    of_vectors(vector), at.spmm(A, x)
    for function in (
        lambda x: of_vectors(vector) + x[0, 0],
        lambda x: plan(x),
        lambda x: at.spmm(A, x, out=torch.empty_like(x)),
        lambda x: at.kernel("gemm")(x, x.T),
        lambda x: at.SparseMatrix.from_edges(x[:, 0].long(), x[:, 1].long()) @ x.new_ones(7),
    ):
        with pytest.raises(RuntimeError, match=f"{tracer.split()[0]}.* cannot record"):
            TRACERS[tracer](function, x)


@pytest.mark.parametrize("strict", [False, True])
def test_a_saved_program_never_finds_another_process_s_matrix(strict):
    A, x = small(), torch.tensor(X)
    torch.export.save(torch.export.export(Layer(lambda x: at.spmm(A, x)), (x,), strict=strict), "program.pt2")
    assert torch.export.load("program.pt2").module()(x).tolist() == PRODUCT
    program = """
import torch, autotune_lib as at
others = [at.SparseMatrix.from_edges([0, 1, 2], [0, 1, 2]) for _ in range(500)]
at.spmm(others[0], torch.ones(3, 2, requires_grad=True))
torch.export.load("program.pt2").module()(torch.ones(3, 2))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode and "One from torch.export" in ended.stderr
