"""Our modes of torch's functions run the call that was made, though torch may report another."""

import pytest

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
