"""A step gives its plain results wherever its state is kept, and also if a part of it does not run in Python."""

import array
import copy
import ctypes
import dataclasses
import math
import multiprocessing
from operator import attrgetter, setitem
from types import MappingProxyType

import pytest

import autotune_lib as at
from tests.pytorch.cases import HAS_JIT, torch
from tests.pytorch.steps import WIDTH, on_mask, on_seeds, sampled, stepping, train_alike, whole

pytestmark = [pytest.mark.usefixtures("real_replays"), pytest.mark.filterwarnings("ignore:.*torch.jit")]
needs_jit = pytest.mark.skipif(not HAS_JIT, reason="this torch has no TorchScript")


@dataclasses.dataclass
class Settings:
    gain: float = 1.0


def matched(settings):
    match settings:
        case Settings(found):
            return found


def set_gain(settings):
    vars(settings).update(gain=3.0)


def set_first(items):
    setitem(items, 0, 3.0)


# How each is made, read and changed, and whether it is replayed.
KEPT = {
    "a class pattern": (Settings, matched, set_gain, True),
    "an attrgetter": (Settings, attrgetter("gain"), set_gain, False),
    "a ParameterList": (lambda: torch.nn.ParameterList([1.0]), sum, set_first, True),
    "a ParameterDict": (
        lambda: torch.nn.ParameterDict({"task": 1.0}),
        lambda held: sum(held.values()),
        lambda held: held.update({"task": 3.0}),
        True,
    ),
    "an order": (lambda: {1: 0, 3: 0}, lambda held: next(iter(held)), lambda held: held.update({1: held.pop(1)}), True),
    "an array": (lambda: array.array("d", [1.0]), sum, set_first, False),
    "an array's subclass": (lambda: type("Gains", (array.array,), {})("d", [1.0]), sum, set_first, False),
    "a bytearray's subclass": (
        lambda: type("Gains", (bytearray,), {})([1]),
        sum,
        lambda held: setitem(held, 0, 3),
        False,
    ),
    "an array of C's": (lambda: (ctypes.c_double * 1)(1.0), sum, set_first, False),
    "a memoryview": (lambda: memoryview(array.array("d", [1.0])), sum, set_first, False),
    "a shared value": (
        lambda: multiprocessing.Value("d", 1.0),
        lambda held: held.value,
        lambda held: setattr(held, "value", 3.0),
        False,
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_setting_is_followed(on_device, name):
    make, read, change, is_replayed = KEPT[name]
    x, held = torch.ones((), device=on_device), make()
    step = at.graphed(lambda: x * read(held))
    assert [step() for _ in range(6)] == [1] * 6 and (not step.why_not) == is_replayed
    change(held)
    assert step() == 3


@pytest.mark.parametrize(("view_of", "read"), [(MappingProxyType, lambda view: view[0]), (dict.values, sum)])
def test_a_view_of_a_dictionary_is_followed(on_device, view_of, read):
    x, view = torch.ones((), device=on_device), view_of(gains := {0: 1.0})
    step = at.graphed(lambda: x * read(view))
    assert [step() for _ in range(6)] == [1] * 6 and not step.why_not
    gains[0] = 3.0
    assert step() == 3


@pytest.mark.parametrize("how", ["a group", "another list"])
def test_parameters_that_an_optimizer_gets_after_a_checkpoint(on_device, how):
    def between(number, model, optimizer):
        if number == 6:
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        elif number == 8 and how == "a group":
            optimizer.add_param_group({"params": model.convs[1].parameters()})
        elif number == 8:
            optimizer.param_groups[0]["params"] = [*model.parameters()]

    def of_first_layer(parameters):
        return torch.optim.Adam([*parameters][:3], 0.01, eps=1e-4)

    reasons = train_alike(
        on_device, whole(on_device, 14), stepping(on_mask), make_optimizer=of_first_layer, between=between
    )
    assert not reasons[7] and not reasons[-1]


def hits(out, y):
    return (out.argmax(1) == y).sum()


@needs_jit
def test_a_scripted_function_counts_no_padding(on_device):
    scripted, batches = torch.jit.script(hits), list(sampled(on_device))
    step = at.graphed(lambda batch: scripted(batch.x, batch.x.argmax(1)))
    assert [step(each) for each in batches] == [each.num_nodes for each in batches]
    assert "uses `scripted`" in step.why_not


@needs_jit
@pytest.mark.parametrize("by_method", [False, True])
def test_a_scripted_module_follows_its_mode(on_device, by_method):
    norm, x = torch.jit.script(torch.nn.BatchNorm1d(WIDTH).to(on_device)), torch.randn(9, WIDTH, device=on_device)
    call = norm.forward if by_method else norm
    step = at.graphed(torch.no_grad()(lambda: call(x).relu()))
    assert [step() for _ in range(6)]
    norm.eval()
    torch.testing.assert_close(step(), norm(x).relu())


def test_a_step_that_calls_a_c_extension_is_replayed_but_not_padded(on_device, monkeypatch):
    monkeypatch.setattr(math.hypot, "__module__", "an_extension")
    step = stepping(lambda model, batch: on_seeds(model, batch) * math.hypot(3, 4))
    reasons = train_alike(on_device, sampled(on_device), step)
    assert "`an_extension`" in reasons[-2] and not train_alike(on_device, [*sampled(on_device)][:1] * 6, step)[-1]
