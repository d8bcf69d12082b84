"""Gradients and autocast, on the host and through the kernels."""

import gc

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.api import stored_matrix
from tests.pytorch.cases import (
    CALLS,
    HAS_JIT,
    PRODUCT,
    SMALL_VALUES,
    X_GRADIENT,
    X,
    gradients,
    matrix,
    small,
    tensors,
    torch,
)


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(place, name):
    (call, shapes), A = CALLS[name], matrix()
    checks = {"nondet_tol": 1e-12, "check_batched_grad": True}
    assert torch.autograd.gradcheck(lambda *inputs: call(A, *inputs), tensors(place, shapes), **checks)
    inputs = tensors(place, shapes)
    assert torch.autograd.gradgradcheck(lambda *xs: call(A, *xs), inputs, nondet_tol=1e-12, fast_mode=True)


def test_both_passes_run_our_kernels(on_device):
    A, (x,) = matrix(), tensors(on_device, [(5, 3)])
    (A @ x).sum().backward()
    chosen = [each.serving[0] for side in (A, A.T) for each in side._state.ladders.values()]
    assert [each.candidate.kernel[:5] for each in chosen] == ["spmm_"] * 2


def test_opcheck(place):
    from autotune_lib.integrations.torch.handles import handle_of

    A, (q, k, att, scores, edges) = matrix(), tensors(place, [(4, 2, 3), (5, 2, 3), (2, 3), (7, 2), (7, 2, 3)])
    for name, *operands in [
        ("spmm", k, scores, "max"),
        ("extremes", k, scores, "max"),
        ("sddmm", q, k),
        ("softmax", scores),
        ("spmv", k[:, 0, 0], 0.5, 0.0),
        ("attention", q, k, k, scores, None),
        ("attend", k, q, None, att, scores, edges, torch.tensor([5], device=place), 0.2, 0.5, "gatv2"),
        ("gine", k[:, 0], edges[:, 0]),
    ]:
        torch.library.opcheck(getattr(torch.ops.autotune, name).default, (*handle_of(A._ref()), *operands))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["heads", "max", "sddmm", "softmax", "biased", "vector"])
def test_autocast(place, name, dtype):
    (call, shapes), A = CALLS[name], matrix()
    inputs = tensors(place, shapes, "float32")
    with torch.autocast(place, getattr(torch, dtype)):
        result = call(A, *inputs)
    assert result.dtype == getattr(torch, "float32" if name in ("softmax", "vector") else dtype)
    torch.testing.assert_close(gradients(result, inputs), gradients(call(A, *inputs), inputs), atol=0.1, rtol=0.05)


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("way", ["stored", "learned", "passed"])
def test_float16_rounds_no_value_to_infinity_or_zero(place, way, reduce):
    w = torch.tensor([1e5, 1e-8], device=place, requires_grad=way != "stored")
    x = torch.tensor([[1e-3], [1e4]], device=place, requires_grad=True)
    A = at.SparseMatrix.from_edges([0, 1], [0, 1], None if way == "passed" else w)
    with torch.autocast(place, torch.float16):
        y = at.spmm(A, x, w if way == "passed" else None, reduce)
    y.backward(torch.tensor([[1e-2], [1e4]], device=place).half())
    assert y.ravel().tolist() == pytest.approx([100, 1e-4], rel=2e-3)
    assert x.grad.ravel().tolist() == pytest.approx([1e3, 1e-4], rel=2e-3)
    assert way == "stored" or w.grad.tolist() == pytest.approx([1e-5, 1e8], rel=2e-3)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("second", [torch.Tensor, torch.nn.Parameter, Tagged])
@pytest.mark.parametrize("first", [torch.Tensor, torch.nn.Parameter, Tagged])
def test_any_mix_of_subclasses(place, first, second):
    def of(kind, numbers):
        return torch.Tensor._make_subclass(kind, torch.tensor(numbers, device=place), True)

    A, x, w = small(), of(first, X), of(second, SMALL_VALUES)
    (y := at.spmm(A, x, w)).sum().backward()
    assert (y.tolist(), x.grad.tolist(), w.grad.tolist()) == (PRODUCT, X_GRADIENT, [3, 11, 7, 11])
    with torch.no_grad():
        assert at.spmm(A, x, w, out=of(second, X)).tolist() == at.plan("spmm", A, x, w)(x, w).tolist() == PRODUCT
        assert at.sddmm(A, x, of(second, X)).tolist() == [5, 17, 39, 61]


def test_a_sign_that_is_not_in_memory(place):
    x = torch.complex(*[torch.tensor(X, device=place)] * 2).conj().imag
    assert (-at.spmm(small(), x)).tolist() == PRODUCT
    with pytest.raises(ValueError, match="resolve_neg"):
        at.plan("spmm", small(), x)


@pytest.mark.parametrize(("reduce", "loser"), [("max", -torch.inf), ("min", torch.inf)])
def test_entries_that_tie_share_the_gradient(place, reduce, loser):
    x = torch.tensor([[1.0], [1.0], [loser]], device=place, requires_grad=True)
    at.spmm(at.SparseMatrix.from_edges([0, 0, 0], [0, 1, 2]), x, reduce=reduce).sum().backward()
    assert x.grad.ravel().tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    "name", ["spmv", "mean", "max", "max of heads", "sddmm", "softmax", "biased", "gat with a bias", "gine"]
)
def test_a_matrix_with_no_entries(place, name):
    (call, shapes), A = CALLS[name], at.SparseMatrix.from_edges([], [], shape=(4, 5))
    inputs = tensors(place, [(0, *shape[1:]) if shape[:1] == (7,) else shape for shape in shapes])
    for found, each in zip(gradients(call(A, *inputs), inputs), inputs, strict=True):
        assert found.shape == each.shape and not found.any()


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_deterministic_backward_pass_gives_the_same_bits(on_device, reduce):
    rows, columns = np.random.default_rng(0).integers(0, [[300], [4]], (2, 2000))
    inputs = tensors(on_device, [(4, 4), (2000,)], "float32")

    def bits():
        with at.options(deterministic=True):
            y = at.spmm(at.SparseMatrix.from_edges(rows, columns), *inputs, reduce)
        return b"".join(each.cpu().numpy().tobytes() for each in gradients(y, inputs))

    assert len({bits() for _ in range(4)}) == 1


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_backward_pass_keeps_its_matrix_and_options(monkeypatch, is_compiled):
    seen, (x,) = [], tensors("cpu", [(5, 1)])
    product = torch.compile(lambda A, x: A @ x, fullgraph=True, backend="aot_eager", disable=not is_compiled)
    product(matrix(), x)
    plan = stored_matrix.plan_for
    monkeypatch.setattr(stored_matrix, "plan_for", lambda *given: seen.append(given[-1]) or plan(*given))
    with at.options(margin=0.5):
        y = product(matrix(), x)
    gc.collect()
    torch.use_deterministic_algorithms(not is_compiled)
    try:
        y.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert x.grad.ravel().tolist() == [2, 3, 1, 0, -1]
    assert [(each.margin, each.deterministic) for each in seen] == [(0.5, False), (0.5, not is_compiled)]


def test_messages_flow_from_source_to_target(place):
    A = at.SparseMatrix.from_edge_index(torch.tensor([[0, 2], [1, 1]], device=place), (3, 2))
    assert (A @ torch.tensor([[1.0], [10], [100]], device=place)).tolist() == [[0], [101]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, x: at.spmm(A, x, out=torch.empty_like(x[:4])), ValueError, "requires a gradient"),
        (lambda A, x: at.spmv(A, x[:, 0].detach(), x[0, 0], out=x[:4, 0].detach().clone()), TypeError, "alpha has no"),
        (lambda A, x: at.spmv(A, x[:, 0], beta=1), ValueError, "pass `out`"),
        (lambda A, x: at.spmv(A, x), ValueError, "x has shape"),
        (lambda A, x: at.spmm(A, x, np.ones(7)), TypeError, "values must be a torch array"),
        (lambda A, x: at.spmm(A, x[:3]), ValueError, "X has shape"),
        (lambda A, x: at.attention(A, x[:4], x, x, x[0, 0]), TypeError, "scale has no gradient"),
        (lambda A, x: at.SparseMatrix.from_edge_index(x.long(), 5), ValueError, r"\(2, edges\)"),
        (lambda A, x: A.with_values(x[0]), ValueError, r"must be \(7,\)"),
    ],
)
def test_mistakes(place, call, error, message):
    with pytest.raises(error, match=message):
        call(matrix(), *tensors(place, [(5, 3)]))


def test_a_plan_checks_each_new_kind_of_vector(place):
    A, x = small(), torch.tensor([1.0, 2, 3], device=place)
    plan, out = at.plan("spmv", A, x), torch.empty_like(x)
    assert plan(x, out=out).tolist() == plan(x.repeat_interleave(2)[::2]).tolist() == [7, 0, 18]
    for wrong in (x.double(), x[:2], x.clone().requires_grad_(), x[None], x.tolist()):
        for call in (lambda each: plan(each), lambda each: plan(x, out=each)):
            with pytest.raises((TypeError, ValueError)):
                call(wrong)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        plan(torch.autograd.forward_ad.make_dual(x, x))


def test_a_plan_that_knows_its_tensors_still_refuses_what_it_should(on_device):
    A, x, y = matrix(), torch.ones(5, 4, device=on_device), torch.zeros(4, 4, device=on_device)
    plan = at.plan("spmm", A, x)
    for _ in range(3):
        plan(x, out=y)
    version = y._version
    assert plan._forms and plan(x, out=y).equal(plan(x)) and y._version == version + 1
    assert plan(x.T.contiguous().T).equal(y)
    for changed, message in ((x.clone().requires_grad_(), "requires a gradient"), (torch._neg_view(x), "resolve_neg")):
        with pytest.raises(ValueError, match=message):
            plan(changed, out=y)
    if HAS_JIT:
        with pytest.raises(RuntimeError, match="cannot record"):
            torch.jit.trace(lambda each: plan(each, out=y), x)
