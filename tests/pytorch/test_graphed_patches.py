"""A replay follows a patch to torch, PyG, NumPy or the standard library, until it is undone."""

import builtins
import importlib
import math
import random
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import autotune_lib as at
from tests.pytorch.cases import torch
from tests.pytorch.layers import LAYERS, inputs, pair
from tests.pytorch.steps import F, nn, on_mask, sage, small_graphs, stepping, train_alike, whole
from tests.pytorch.test_patches import PATCHES, doubled

pytestmark = [pytest.mark.usefixtures("real_replays"), pytest.mark.filterwarnings("ignore:The usage of")]

Parameter, SEQUENTIAL, GAIN = torch.nn.Parameter, nn.Sequential("x", [(F.relu, "x -> x")]), 1


def assert_followed(step, plain, patch, may_wait=False):
    """PyG's own code may wait for the GPU, and then runs plainly."""

    def is_replayed():
        expected = plain()
        for _ in range(6):
            torch.testing.assert_close(graphed(), expected)
        return not graphed.why_not

    graphed = at.graphed(step)
    assert is_replayed()
    with patch:
        assert is_replayed() or may_wait
    assert is_replayed()


def doubling(owner, name):
    return mock.patch.object(owner, name, doubled(getattr(owner, name)))


@pytest.mark.parametrize(("name", "owner", "attribute"), PATCHES)
def test_code_that_our_kernels_stand_in_for(on_device, name, owner, attribute):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    with torch.no_grad():
        assert_followed(partial(ours, *given), partial(plain, *given), doubling(owner, attribute), may_wait=True)


USES = {
    "function": (lambda x: F.elu(x), lambda: doubling(F, "elu")),
    "built-in function": (lambda x: torch.sin(x), lambda: doubling(torch, "sin")),
    "function of a function": (lambda x: F.relu(x), lambda: doubling(torch, "relu")),
    "function of a module": (torch.nn.Tanh(), lambda: doubling(torch, "tanh")),
    "method": (torch.nn.Tanh(), lambda: doubling(torch.nn.Tanh, "forward")),
    "inherited method": (torch.nn.Tanh(), lambda: doubling(torch.nn.Tanh, "__call__")),
    "module of the step": (lambda x: torch.nn.Tanh()(x), lambda: doubling(torch.nn.Tanh, "forward")),
    "tensor's method": (lambda x: x.cos(), lambda: doubling(torch.Tensor, "cos")),
    "parameter's method": (lambda x: Parameter(x, False).cos(), lambda: doubling(Parameter, "cos")),
    "name from a setting": (lambda x: getattr(F, "GELU".lower())(x), lambda: doubling(F, "gelu")),
    "layer from a setting": (
        lambda x: getattr(torch.nn, "tanh".title())()(x),
        lambda: mock.patch.object(torch.nn, "Tanh", torch.nn.Sigmoid),
    ),
    "pooling from a setting": (
        lambda x: getattr(nn, "GLOBAL_MEAN_POOL".lower())(x[:, None], None),
        lambda: mock.patch.object(nn, "global_mean_pool", nn.global_add_pool),
    ),
    "function in a Sequential": (SEQUENTIAL, lambda: mock.patch.object(SEQUENTIAL, "module_0", F.gelu)),
    "global in a formula": (lambda x: x * eval("GAIN"), lambda: mock.patch(f"{__name__}.GAIN", 3)),
    "operator": (lambda x: x + x, lambda: doubling(torch.Tensor, "__add__")),
    "numpy": (lambda x: x * float(np.sqrt(2)), lambda: mock.patch.object(np, "sqrt", np.square)),
    "constant": (lambda x: x * math.pi, lambda: mock.patch.object(math, "pi", 3)),
    "builtins": (lambda x: x * pow(2, 3), lambda: doubling(builtins, "pow")),
    "new name": (lambda x: x * getattr(torch, "gain", 1), lambda: mock.patch.object(torch, "gain", 3, create=True)),
    "another library function": (lambda x: F.elu(x), lambda: mock.patch.object(F, "elu", F.relu)),
}


@pytest.mark.parametrize("use", USES)
def test_whatever_the_step_calls_or_reads(on_device, use):
    (function, patch), x = USES[use], torch.tensor([-1.0, 2.0], device=on_device)
    assert_followed(partial(function, x), partial(function, x), patch())


@pytest.mark.parametrize("kind", ["object", "class", "object's class", "slots", "module"])
def test_a_setting_whose_name_is_computed(on_device, kind):
    settings, x = type("Settings", (), {}), torch.ones(2, device=on_device)
    owner = {"object": settings(), "slots": type("Slots", (), {"__slots__": ["gain"]})(), "module": ModuleType("own")}
    (owner := owner.get(kind, settings)).gain = 1
    reader = settings() if kind == "object's class" else owner

    def step():
        return x * getattr(reader, "GAIN".lower())

    assert_followed(step, step, mock.patch.object(owner, "gain", 3))


def test_a_step_that_looks_into_its_globals_runs_plainly(on_device):
    x = torch.ones(2, device=on_device)
    step = at.graphed(lambda: x * globals()["GAIN"])
    assert [step() for _ in range(6)] and "calls `globals`" in step.why_not


@pytest.mark.parametrize("view", [lambda data: data[:1], torch.t], ids=["part", "transpose"])
def test_a_tensor_that_becomes_a_view_of_itself(on_device, view):
    x = torch.arange(4.0, device=on_device).view(2, 2)
    step = at.graphed(lambda: x + 1)
    assert [step() for _ in range(6)] and not step.why_not
    x.data = view(x.data)
    assert step().equal(x + 1)


@pytest.mark.parametrize("part", ["defaults", "code", "object", "bound object", "library's constant"])
def test_a_change_inside_a_value(on_device, monkeypatch, part):
    x, slope = torch.tensor([-1.0, 2.0], device=on_device), torch.nn.LeakyReLU(0.5)
    monkeypatch.setattr(torch, "settings", SimpleNamespace(gain=1), raising=False)
    monkeypatch.setattr(F, "selu", slope.forward)
    autoencoder = importlib.import_module("torch_geometric.nn.models.autoencoder")
    model = autoencoder.VGAE(torch.nn.Identity())
    step = at.graphed(lambda: F.selu(F.elu(x)) * torch.settings.gain + model.kl_loss(x[None], x[None]) + loss())

    def loss():
        return model.recon_loss(x[:, None], edges, edges)

    edges = torch.tensor([[0], [1]], device=on_device)
    before = [step() for _ in range(6)][-1]
    assert not step.why_not
    change = {
        "defaults": (F.elu, "__defaults__", (3.0, False)),
        "code": (F.elu, "__code__", (lambda x, *_: x).__code__),
        "object": (torch.settings, "gain", 2),
        "bound object": (slope, "negative_slope", 0.1),
        "library's constant": (autoencoder, "EPS", 0.5),
    }
    monkeypatch.setattr(*change[part])
    assert not (after := step()).allclose(before) and after.allclose(step.__wrapped__())


def test_a_closure_that_has_gone_keeps_no_later_call_plain(on_device):
    x, step = torch.ones(2, device=on_device), at.graphed(lambda x, gain: F.elu(x) * gain)
    with doubling(F, "elu"):
        assert [step(x, 1) for _ in range(6)][-1].tolist() == [2, 2]
    assert [step(x, 3) for _ in range(6)][-1].tolist() == [3, 3] and not step.why_not


def test_a_mock_counts_every_call(on_device):
    x = torch.ones(2, device=on_device)
    step = at.graphed(lambda: F.elu(x))
    assert [step() for _ in range(6)] and not step.why_not
    with mock.patch.object(F, "elu", wraps=F.elu) as spy:
        assert [step() for _ in range(8)] and spy.call_count == 8


@pytest.mark.parametrize("what", ["optimizer", "layer"])
def test_a_patch_in_the_middle_of_training(on_device, monkeypatch, what):
    sgd = importlib.import_module("torch.optim.sgd")
    usual = sgd.sgd
    owner, name, first, second = {
        "optimizer": (sgd, "sgd", usual, lambda *given, lr, **named: usual(*given, lr=0.5, **named)),
        "layer": (nn.SAGEConv, "message", nn.SAGEConv.message, doubled(nn.SAGEConv.message)),
    }[what]

    def between(number, *_):
        monkeypatch.setattr(owner, name, first if number < 7 else second)

    optimizer = partial(torch.optim.SGD, lr=0.1)
    reasons = train_alike(on_device, whole(on_device, 14), stepping(on_mask), sage, optimizer, between)
    assert not reasons[6] and "which has changed" in reasons[7] and not reasons[-1]


def test_what_a_step_does_not_use_keeps_it_from_no_replay(on_device, monkeypatch):
    x, pair_type = torch.ones(2, device=on_device), tuple[int, int]

    @at.graphed
    def step(is_noisy=False):
        if is_noisy:
            print(np.random.rand(), random.randint(0, 1), F.silu(x), file=sys.stderr)
        return x * sum(pair_type((1, 2)))

    assert [step() for _ in range(6)] and not step.why_not
    monkeypatch.setattr(F, "silu", F.relu)
    np.random.rand(), random.random()
    assert step().tolist() == [3, 3] and not step.why_not


@pytest.mark.parametrize("where", ["around", "inside"])
def test_a_setting_that_a_patched_optimizer_reads(on_device, monkeypatch, where):
    sgd, settings = importlib.import_module("torch.optim.sgd"), SimpleNamespace()
    torch.optim.SGD([torch.ones(1)])  # the first one gives its class another `step`
    usual_step, usual_sgd = sgd.SGD.step, sgd.sgd

    def step(self):
        torch.nn.utils.clip_grad_value_(self.param_groups[0]["params"], settings.limit)
        return usual_step(self)

    def scaled(*given, lr, **named):
        return usual_sgd(*given, lr=lr * settings.limit, **named)

    def between(number, *_):
        settings.limit = 1.0 if number < 7 else 0.001

    monkeypatch.setattr(*((sgd.SGD, "step", step) if where == "around" else (sgd, "sgd", scaled)))
    reasons = train_alike(on_device, whole(on_device, 14), stepping(on_mask), sage, partial(sgd.SGD, lr=0.1), between)
    assert not reasons[6] and reasons[7] and not reasons[-1]


@pytest.mark.parametrize("module", ["nn.pool.glob", "utils"])
def test_a_patch_of_what_pools(on_device, module):
    (batch,) = small_graphs(on_device, 1)

    def step(batch):
        return nn.global_add_pool(batch.x, batch.batch)

    graphed = at.graphed(step)
    assert [graphed(batch) for _ in range(6)] and not graphed.why_not
    with doubling(importlib.import_module(f"torch_geometric.{module}"), "scatter"):
        torch.testing.assert_close([graphed(batch) for _ in range(6)], [step(batch)] * 6)


def test_a_counter_of_torch_s_own_is_no_change(on_device):
    def loss_of(model, data):
        (out := model(data.x, data.edge_index)).register_hook(lambda grad: grad.clamp(-0.01, 0.01))
        return F.cross_entropy(out, data.y)

    assert not train_alike(on_device, whole(on_device), stepping(loss_of))[-1]
