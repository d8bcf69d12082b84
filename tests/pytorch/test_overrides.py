"""Our modes of torch's functions run the call that was made, though torch may report another."""

from functools import partialmethod

import pytest

import autotune_lib as at
from tests.pytorch.cases import BACKEND, torch
from tests.pytorch.layers import assert_alike, pair
from tests.pytorch.own_layers import arguments, written
from tests.pytorch.steps import CLASSES, WIDTH, F, nn, on_mask, on_seeds, sampled, stepping, train_alike, whole
from tests.pytorch.test_patches import doubled

# isort: split
from torch.utils.flop_counter import FlopCounterMode


def bare(function):
    return lambda *given, **named: 2 * function(*given, **named)


def weighted(model, data):
    out = model(data.x, data.edge_index)
    return F.l1_loss(out, data.x[:, :CLASSES], weight=data.x[:, CLASSES:].abs()) + out[data.y].sum()


@pytest.mark.parametrize("batches", [whole, sampled])
def test_a_loss_keeps_its_weights(on_device, batches):
    train_alike(on_device, batches(on_device), stepping(weighted))


def test_so_it_does_in_a_replay_with_a_mask(on_device, real_replays):
    step = stepping(lambda model, data: weighted(model, data) + on_mask(model, data))
    assert not train_alike(on_device, whole(on_device), step)[-1]


@pytest.mark.parametrize("patch", [doubled, bare])
@pytest.mark.parametrize("name", ["relu", "batch_norm", "cross_entropy"])
@pytest.mark.parametrize(("batches", "loss"), [(whole, on_mask), (sampled, on_seeds)])
def test_a_patch_takes_effect_once_in_a_step(on_device, monkeypatch, patch, name, batches, loss):
    monkeypatch.setattr(F, name, patch(getattr(F, name)))
    train_alike(on_device, batches(on_device), stepping(loss), lambda: nn.GIN(WIDTH, 4, 2, CLASSES, norm="batch_norm"))


def with_a_factor(method):
    return partialmethod(lambda tensor, factor: factor * method(tensor), factor=2)


@pytest.mark.parametrize("patch", [bare, with_a_factor])
@pytest.mark.parametrize(("batches", "loss"), [(whole, on_mask), (sampled, on_seeds)])
def test_so_does_a_patch_to_a_tensor_method(on_device, monkeypatch, patch, batches, loss):
    monkeypatch.setattr(torch.Tensor, "tanh", patch(torch.Tensor.tanh))
    train_alike(on_device, batches(on_device), stepping(lambda model, batch: loss(model, batch).tanh()))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("patch", [doubled, bare])
@pytest.mark.parametrize(("owner", "name"), [(F, "elu"), (F, "normalize"), (torch.Tensor, "tanh")])
def test_so_it_does_in_messages(on_device, monkeypatch, owner, name, patch, is_compiled):
    monkeypatch.setattr(owner, name, patch(getattr(owner, name)))
    make = written(lambda layer, i, j, e: F.normalize(F.elu(i * j)).tanh() * layer.scale)
    plain, ours = pair(make, on_device)
    if is_compiled:
        plain, ours = (torch.compile(each, backend=BACKEND) for each in (plain, ours))
    assert_alike(plain, ours, *arguments("xge", on_device))


def test_messages_in_a_program_that_torch_has_left_to_python(on_device):
    """torch.compile gives up for good the frames that it first meets while operations are counted."""
    plain, ours = pair(written(lambda layer, i, j, e: (i - j).tanh() * layer.scale), on_device)
    program, given = torch.compile(ours, backend="eager"), arguments("xge", on_device)
    with FlopCounterMode(display=False):
        program(*given)
    assert_alike(plain, program, *given)


def test_one_of_torch_s_functions_in_the_place_of_another(on_device, monkeypatch):
    x, relu = torch.tensor([-1.0, 2.0], device=on_device), F.relu
    for other in (F.silu, F.gelu):
        monkeypatch.setattr(F, "relu", other)
        assert at.graphed(relu)(x).tolist() == [0, 2]


def test_a_patched_activation_leaves_a_step_padded(on_device, monkeypatch):
    monkeypatch.setattr(F, "relu", bare(F.relu))
    assert not train_alike(on_device, sampled(on_device), stepping(on_seeds))[-1]


@torch.compiler.disable
def uncompiled(x):
    return x.tanh()


class Gated(torch.nn.Module):
    def __init__(self, rounds):
        super().__init__()
        self.conv, self.skip = nn.SAGEConv(WIDTH, CLASSES), torch.nn.Linear(WIDTH, CLASSES)
        self.norm, self.rounds = torch.nn.BatchNorm1d(CLASSES), rounds

    def forward(self, x, edge_index):
        h, gate = self.norm(self.conv(x, edge_index)), self.skip(x)
        for _ in range(self.rounds):
            h = uncompiled(h) * gate + gate
        return (h * gate + gate).relu()


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize(("batches", "loss"), [(whole, on_mask), (sampled, on_seeds)])
def test_a_compiled_step_with_and_without_graph_breaks(on_device, batches, loss, rounds):
    """A break in a loop leaves the whole `forward` to Python."""

    def prepare(model):
        return torch.compile(at.accelerate(model), backend=BACKEND, fullgraph=not rounds)

    assert not train_alike(on_device, batches(on_device), stepping(loss), lambda: Gated(rounds), prepare=prepare)[-1]


SPELLINGS = {
    "on seeds": lambda out, batch: F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size]),
    "options by place": lambda out, batch: F.binary_cross_entropy_with_logits(
        out, batch.x[:, :CLASSES].sigmoid(), None
    ),
    "all by name": lambda out, batch: F.cross_entropy(input=out, target=batch.y),
    "a method that calls `super`": lambda out, batch: out.unflatten(1, (1, -1)).square().mean(),
    "NumPy's names": lambda out, batch: out.square().sum(axis=1, keepdims=True).mean(axis=0).sum(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_loss_in_the_compiled_program(on_device, spelling):
    loss = SPELLINGS[spelling]
    program = torch.compile(lambda model, b: loss(model(b.x, b.edge_index), b), backend=BACKEND, fullgraph=True)
    assert not train_alike(on_device, sampled(on_device), stepping(program))[-1]


def test_a_call_with_only_keywords_beside_a_mask(on_device):
    def loss_of(model, data):
        return on_mask(model, data) * F.one_hot(input=data.y, num_classes=CLASSES).sum()

    assert not train_alike(on_device, whole(on_device), stepping(loss_of))[-1]
