"""`at.graphed` replays a step only while that gives what the step itself would."""

import abc
import copy
import cProfile
import datetime
import functools
import gc
import itertools
import os
import pickle
import random
import sys
import weakref
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

import autotune_lib as at
from tests.pytorch.cases import torch
from tests.pytorch.steps import (
    CLASSES,
    WIDTH,
    F,
    adam,
    nn,
    on_mask,
    on_seeds,
    sage,
    sampled,
    stepping,
    train_alike,
    whole,
)

optim = torch.optim
pytestmark = pytest.mark.usefixtures("real_replays")

OPTIMIZERS = {
    "fused": adam,
    "default": partial(optim.Adam, lr=0.01, eps=1e-4),
    "sgd": partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
    "rmsprop": partial(optim.RMSprop, eps=1e-4),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("make", [sage, lambda: nn.GCN(WIDTH, 4, 2, CLASSES, cached=True, norm="batch_norm")])
def test_a_whole_graph_with_a_mask(on_device, make, optimizer):
    assert train_alike(on_device, whole(on_device), stepping(on_mask), make, OPTIMIZERS[optimizer])[-3:] == [""] * 3


def test_tensors_are_copied_and_results_stay_valid(on_device):
    def make_step(model, optimizer):
        return stepping(lambda model, given: F.cross_entropy(model(*given[:2]), given[2]))(model, optimizer)

    (data,) = whole(on_device, 1)
    batches = [(data.x * (1 + n), data.edge_index.roll(n, 1).T.contiguous().T % (20 - n), data.y) for n in range(8)]
    assert train_alike(on_device, batches, make_step)[-3:] == [""] * 3


@pytest.mark.parametrize("how", ["in place", "behind torch's back", "a new tensor", "the mask"])
def test_a_graph_that_changes_later(on_device, how):
    batches = whole(on_device, 14)
    data, first = batches[0], batches[0].clone()

    def between(number, *_):
        if number in (0, 7):
            new = (first.edge_index + torch.tensor([[number], [0]], device=on_device)) % 20
            if how == "a new tensor":
                data.edge_index = new
            elif how == "the mask":
                data.train_mask.copy_(first.train_mask | (first.y == 1) * bool(number))
            else:
                (data.edge_index if how == "in place" else data.edge_index.data).copy_(new)

    reasons = train_alike(on_device, batches, stepping(on_mask), between=between)
    assert not reasons[6] and not reasons[-1]


@pytest.mark.parametrize("where", ["inside", "outside", "by hand"])
def test_a_learning_rate_schedule(on_device, where):
    def make_step(model, optimizer):
        step = stepping(on_seeds)(model, optimizer)
        scheduler = None if where == "by hand" else optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
        schedulers.append(scheduler)
        return (lambda batch: (step(batch), scheduler.step())[0]) if where == "inside" else step

    def between(number, _, optimizer):
        if where == "by hand":
            optimizer.param_groups[0]["lr"] = 0.01 / max(5, number)
        elif where == "outside" and number:
            schedulers[-1].step()

    schedulers = []
    assert train_alike(on_device, sampled(on_device, [20, 22, 21] * 5), make_step, between=between)[-4:] == [""] * 4


def test_training_and_evaluating_in_turn(on_device):
    def make_step(model, optimizer):
        train = stepping(on_seeds)(model, optimizer)
        return lambda batch: train(batch) if model.training else torch.no_grad()(on_seeds)(model, batch)

    def make():
        return nn.GraphSAGE(WIDTH, 4, 2, CLASSES, norm="batch_norm")

    batches, between = sampled(on_device, [20, 22, 21] * 8), lambda number, model, _: model.train(number % 4 < 2)
    assert train_alike(on_device, batches, make_step, make, between=between)[-8:] == [""] * 8


def test_gradients_that_accumulate_for_an_optimizer_outside(on_device):
    def make_step(model, _):
        return lambda batch: on_seeds(model, batch).backward()

    def between(number, _, optimizer):
        if number % 3 == 2:
            optimizer.step(), optimizer.zero_grad()

    assert train_alike(on_device, sampled(on_device, [20, 22, 21, 23] * 5), make_step, between=between)[-4:] == [""] * 4


@pytest.mark.parametrize("optimizer", ["fused", "default"])
def test_clipping_and_work_after_the_optimizer(on_device, optimizer):
    def make_step(model, optimizer):
        average = [each.detach().clone() for each in model.parameters()]

        def step(batch):
            on_seeds(model, batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            for mean, each in zip(average, model.parameters(), strict=True):
                mean.lerp_(each.data, 0.5)
            return average[0].sum()

        return step

    assert not train_alike(on_device, sampled(on_device), make_step, make_optimizer=OPTIMIZERS[optimizer])[-1]


class Settings:
    factor = 1.0


@pytest.mark.parametrize("change", ["attribute", "class", "freezing", "loading", "data", "hook"])
def test_a_change_outside_the_step_is_followed(on_device, monkeypatch, change):
    settings = SimpleNamespace(factor=1.0, unread=0)

    def between(number, model, optimizer):
        settings.unread, weight = number, next(model.parameters())
        settings.factor = 2.0 if change == "attribute" and number >= 6 else 1.0
        monkeypatch.setattr(Settings, "factor", 2.0 if change == "class" and number >= 6 else 1.0)
        if number == 6 and change == "freezing":
            weight.requires_grad_(False)
        elif number == 6 and change == "loading":
            optimizer.load_state_dict(
                torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, optimizer.state_dict())
            )
        elif number == 6 and change == "data":
            weight.data = weight.data * 2
        elif number == 6 and change == "hook":
            model.register_forward_hook(lambda _, __, out: 2 * out)

    step = stepping(lambda model, data: on_mask(model, data) * settings.factor * Settings.factor)
    reasons = train_alike(on_device, whole(on_device, 13), step, between=between)
    assert not reasons[5] and reasons[6] and not reasons[-1]


@cache
def cached_settings():
    return SimpleNamespace()


def imported_factor():
    from tests.pytorch import steps

    return steps.factor


@pytest.mark.parametrize("way", ["environment", "import", "cache", "weak", "parameter", "private", "key", "hooks"])
def test_so_is_one_that_is_harder_to_reach(on_device, monkeypatch, request, way):
    weak, keyed, batches = weakref.ref(held := Settings()), {}, whole(on_device, 13)
    read = {
        "environment": lambda *_: float(os.environ["FACTOR"]),
        "import": lambda *_: imported_factor(),
        "cache": lambda *_: cached_settings().factor,
        "weak": lambda *_: weak().factor,
        "parameter": lambda model, _: next(model.parameters()).factor,
        "private": lambda _, data: data._factor,
        "key": lambda *_: float(*keyed),
        "hooks": lambda *_: 1,
    }[way]

    def between(number, model, _):
        if number in (0, 6):
            factor = 1.0 + number
            monkeypatch.setenv("FACTOR", str(factor))
            monkeypatch.setattr("tests.pytorch.steps.factor", factor, raising=False)
            cached_settings().factor = held.factor = next(model.parameters()).factor = batches[0]._factor = factor
            keyed.clear(), keyed.update({str(factor): None})
        if number == 6 and way == "hooks":
            next(model.parameters()).register_hook(torch.neg)

    step = stepping(lambda model, data: on_mask(model, data) * read(model, data))
    reasons = train_alike(on_device, batches, step, between=between)
    assert not reasons[5] and reasons[6] and not reasons[-1]


def changing_classes():
    """Pairs of what gives a factor, and what changes that."""

    class Meta(type):
        of_classes = 1.0

    class Base(metaclass=Meta):
        def __call__(self):
            return 1.0

        def factor(self, default=1.0):
            return default

    class Other(Base):
        def factor(self):
            return 7.0

    class Child(Base):
        pass

    class Config(dict):
        default = 1.0

    class Slotted:
        __slots__ = "__kept"

        def __init__(self, kept):
            self.__kept = kept

        def factor(self):
            return self.__kept

    held, config, slotted = Child(), Config(), Slotted(1.0)
    held.own = 1.0
    return {
        "private slot": (slotted.factor, partial(slotted.__init__, 7.0)),
        "class of a dict": (lambda: config.default, partial(setattr, Config, "default", 7.0)),
        "special method": (held, partial(setattr, Base, "__call__", Other.factor)),
        "code": (held.factor, partial(setattr, Base.factor, "__code__", (lambda _, default: 7.0).__code__)),
        "defaults": (held.factor, partial(setattr, Base.factor, "__defaults__", (7.0,))),
        "class": (lambda: held.factor(), partial(setattr, held, "__class__", Other)),
        "bases": (lambda: held.factor(), partial(setattr, Child, "__bases__", (Other,))),
        "dictionary": (lambda: held.own, partial(setattr, held, "__dict__", {"own": 7.0})),
        "metaclass": (lambda: Child.of_classes, partial(setattr, Meta, "of_classes", 7.0)),
    }


@pytest.mark.parametrize("way", changing_classes())
def test_so_is_a_change_to_a_class(on_device, way):
    x, changes = torch.ones(2, device=on_device), changing_classes()
    factor, change = changes[way]
    step = at.graphed(lambda: x * factor())
    assert [step().tolist() for _ in range(7)] == [[1, 1]] * 7 and not step.why_not
    change()
    assert [step().tolist() for _ in range(7)] == [[7, 7]] * 7 and not step.why_not


def test_a_decorator_around_a_step_shows_no_reason_that_is_out_of_date():
    outer = functools.wraps(at.graphed(torch.neg))(lambda x: x)
    assert not hasattr(outer, "why_not") and outer.__wrapped__.why_not


def test_a_step_that_switches_the_model_s_mode_itself(on_device):
    def make_step(model, optimizer):
        train = stepping(on_mask)(model, optimizer)

        def step(given):
            model.train(given[1])
            return train(given[0]) if given[1] else torch.no_grad()(on_mask)(model, given[0])

        return step

    def between(number, model, _):
        assert not number or model.training == model.norms[0].module.training == bool(number % 2)

    def make():
        return nn.GraphSAGE(WIDTH, 4, 2, CLASSES, norm="batch_norm")

    batches = [(data, number % 2 == 0) for number, data in enumerate(whole(on_device, 16))]
    assert train_alike(on_device, batches, make_step, make, between=between)[-4:] == [""] * 4


def test_masks_that_take_turns(on_device):
    (data,), masks = whole(on_device, 1), [torch.arange(20, device=on_device) % count == 0 for count in (2, 3, 5)]
    step = stepping(lambda model, mask: model(data.x, data.edge_index)[mask, :].square().mean())
    assert train_alike(on_device, masks * 7, step)[-3:] == [""] * 3


def test_a_branch_on_a_size_that_comes_again(on_device):
    def loss_of(model, batch):
        if batch.num_nodes > 25:
            counts[-1] += 1
        return on_seeds(model, batch)

    counts, (small, large) = [], sampled(on_device, (20, 30))
    batches = [small] * 6 + [large, small] * 6
    reasons = train_alike(on_device, batches, stepping(loss_of), between=lambda number, *_: number or counts.append(0))
    assert counts == [6, 6] and not reasons[5] and all(reasons[6::2])


@pytest.mark.parametrize("copied", [lambda batch: SimpleNamespace(**batch.to_dict()), copy.deepcopy])
def test_a_copy_of_the_batch_has_its_new_values(on_device, copied):
    batches = [data.clone().apply(lambda x, n=n: x + n, "x") for n, data in enumerate(whole(on_device))]
    train_alike(on_device, batches, stepping(lambda model, batch: copied(batch).x.sum() * on_mask(model, batches[0])))


def test_lazy_layers(on_device):
    model = nn.GraphSAGE(-1, 4, 2, CLASSES).to(on_device, torch.float64)
    model.unused = nn.Linear(-1, 2)
    step = at.graphed(stepping(on_mask)(model, optim.SGD(model.parameters(), 0.1)))
    losses = [float(step(data)) for data in whole(on_device)]
    assert losses == sorted(losses, reverse=True) and not step.why_not


def counting(loss):
    counting.calls += 1
    return loss * (1 + counting.calls % 2)


def appending(loss, kept=[]):  # noqa: B006
    kept.append(loss.detach())
    return loss


def iterating(loss, numbers=itertools.cycle([1, 2])):  # noqa: B008
    return loss * next(numbers)


UNREPEATABLE = {
    "loss.item()": lambda loss: loss / loss.item(),
    "if loss > 1": lambda loss: loss * 2 if loss > 1 else loss,
    "counting.calls += 1": counting,
    "kept.append": appending,
    "next(numbers)": iterating,
    "random.random()": lambda loss: loss * random.random(),
    "np.random.rand()": lambda loss: loss * np.random.rand(),
    "print(": lambda loss: print(end="") or loss,
    "now()": lambda loss: loss + (datetime.datetime.now().year < 0),
    "default_rng()": lambda loss: loss + 0 * np.random.default_rng().random(),
    "manual_seed": lambda loss: torch.manual_seed(0) and loss,
    "nonzero": lambda loss: loss * len((loss[None] > 0).nonzero()),
}


@pytest.mark.parametrize("text", UNREPEATABLE)
def test_a_step_that_a_replay_would_change_runs_plainly(on_device, text):
    def between(number, *_):
        if not number:
            counting.calls, _ = 0, (random.seed(0), np.random.seed(0))

    change = UNREPEATABLE[text]
    reasons = train_alike(on_device, whole(on_device), stepping(lambda *both: change(on_mask(*both))), between=between)
    assert all(reasons) and text in reasons[-1] and "test_graphed.py" in reasons[-1], reasons[-1]


def test_a_counter_in_a_closure(on_device):
    def make_step(model, optimizer):
        calls = 0

        def step(data):
            nonlocal calls
            calls += 1
            on_mask(model, data).backward()
            if calls % 3 == 0:
                optimizer.step(), optimizer.zero_grad()

        return step

    assert "`calls += 1`" in train_alike(on_device, whole(on_device, 12), make_step)[-1]


def test_a_number_that_changes_outside_is_named(on_device):
    epoch = [0]
    step = stepping(lambda model, data: on_mask(model, data) / (1 + epoch[0]))
    reasons = train_alike(on_device, whole(on_device), step, between=lambda number, *_: epoch.__setitem__(0, number))
    assert "reads `epoch[0]`, which has changed" in reasons[-1]


def test_a_result_for_a_later_backward_pass_keeps_its_graph(on_device):
    model, (data,) = sage().to(on_device, torch.float64), whole(on_device, 1)
    step = at.graphed(partial(on_mask, model))
    assert all(step(data).requires_grad for _ in range(6)) and "runs no backward pass" in step.why_not


def test_a_method(on_device):
    class Trainer:
        def __init__(self, model, optimizer):
            self.model, self.optimizer = model, optimizer

        @at.graphed
        def step(self, data):
            return stepping(on_mask)(self.model, self.optimizer)(data)

    trainer = Trainer(model := sage().to(on_device, torch.float64), adam(model.parameters()))
    losses = [float(trainer.step(data)) for data in whole(on_device)]
    assert losses == sorted(losses, reverse=True) and not trainer.step.why_not
    twin, first = copy.deepcopy(trainer), weakref.ref(model)
    (data,), before = whole(on_device, 1), copy.deepcopy(model.state_dict())
    assert float(twin.step(data)) < losses[-1] and twin.step is not trainer.step
    torch.testing.assert_close(model.state_dict(), before)
    del trainer, model
    gc.collect()
    assert first() is None


class Scaling:
    def __init__(self, factor):
        self.factor = factor

    @at.graphed
    def step(self, x):
        return x.sum() * self.factor


def totals(step, place):
    ones = torch.ones(3, device=place)
    return {float(step(ones)) for _ in range(7)}


def with_attributes_of(other):
    vars(twin := Scaling(0)).update(copy.deepcopy(vars(other)))
    return twin


@pytest.mark.parametrize("copied", [copy.copy, with_attributes_of, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_an_object_takes_its_own_steps(on_device, copied):
    first = Scaling(1)
    assert totals(first.step, on_device) == {3}
    (twin := copied(first)).factor = 2
    assert totals(twin.step, on_device) == {6} and not twin.step.why_not and totals(first.step, on_device) == {3}
    assert totals(pickle.loads(pickle.dumps(twin.step)), on_device) == {6}


def test_a_method_that_is_replaced_after_its_first_calls(on_device, monkeypatch):
    first = Scaling(1)
    assert totals(first.step, on_device) == {3}
    monkeypatch.setattr(Scaling, "step", lambda _, x: -x.sum())
    assert totals(first.step, on_device) == {-3}


def test_other_kinds_of_method(on_device):
    class Slotted:
        __slots__, factor = ("own",), 2
        of_class = classmethod(at.graphed(lambda cls, x: x.sum() * cls.factor))
        static = at.graphed(staticmethod(lambda x: x.sum()))
        plain = at.graphed(lambda self, x: x.sum() * self.own)
        partly = functools.partialmethod(at.graphed(lambda self, factor, x: x.sum() * factor), 5)

    one, other = Slotted(), Slotted()
    for one.own, other.own in ((3, 4), (4, 3)):
        steps = one.of_class, one.static, one.plain, other.plain, one.partly
        assert [totals(each, on_device) for each in steps] == [{6}, {3}, {3 * one.own}, {3 * other.own}, {15}]


def test_a_step_follows_the_closure_of_a_step_that_it_calls(on_device):
    def scaling(factors):
        return at.graphed(lambda x: x.sum() * factors[0])

    inner = scaling(factors := [1])
    outer = at.graphed(lambda x: inner(x) + 1)
    for factors[0] in (1, 2):
        assert totals(outer, on_device) == {3 * factors[0] + 1}


@pytest.mark.parametrize("decorate", [lambda method: method, at.graphed])
def test_a_method_that_a_subclass_overrides(on_device, decorate):
    class Base:
        def step(self, x):
            return x.sum()

    Base.step = at.graphed(Base.step)

    class Doubling(Base):
        @decorate
        def step(self, x):
            return 2 * super().step(x)

    first, ones = Doubling(), torch.ones(3, device=on_device)
    assert [float(first.step(ones)) for _ in range(8)] == [6] * 8
    assert not getattr(first.step, "why_not", super(Doubling, first).step.why_not)
    twin = copy.deepcopy(first)
    assert float(twin.step(ones)) == 6 and super(Doubling, twin).step is not super(Doubling, first).step


def test_a_module_that_is_named_like_generated_code(on_device):
    names = {"__name__": "label_propagate", "RATE": 1}
    exec("def spread(x): return RATE * x.sum()", names)
    step, ones = at.graphed(names["spread"]), torch.ones(3, device=on_device)
    assert [float(step(ones)) for _ in range(5)] == [3] * 5 and not step.why_not
    names["RATE"] = 2
    assert float(step(ones)) == 6


def test_the_notes_of_a_compiled_layer_are_no_change(on_device):
    model = torch.compile(at.accelerate(nn.SimpleConv()), backend="aot_eager")
    step, (data,) = at.graphed(lambda batch, name: model(getattr(batch, name), batch.edge_index)), whole(on_device, 1)
    for _ in range(6):
        step(data, "x")
        assert "last_trace" not in step.why_not
    assert not step.why_not


def test_a_step_is_replayed_under_cprofile_which_goes_on_counting(on_device):
    with cProfile.Profile() as profile:
        assert train_alike(on_device, whole(on_device), stepping(on_mask))[-3:] == [""] * 3
        sage()
    assert [each.callcount for each in profile.getstats() if each.code is sage.__code__] == [2]


def test_a_step_is_not_watched_while_torch_records_the_stack(on_device):
    profile, hooks = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_stack=True), []

    def between(number, *_):
        if number in (0, 2):
            profile.stop() if number else profile.start()
        hooks.append(sys.getprofile())

    reasons = train_alike(on_device, whole(on_device, 10), stepping(on_mask), between=between)
    assert ("while a profiler records" in reasons[1]) == (hooks[1] is not None) and reasons[-1] == ""


def test_a_step_that_hides_its_work_from_the_watch_runs_plainly(on_device):
    def loss_of(model, data):
        sys.setprofile(None)
        return on_mask(model, data)

    assert "starts or stops a profiler" in train_alike(on_device, whole(on_device), stepping(loss_of))[-1]


def test_an_abstract_method_stays_abstract():
    class Trainer(abc.ABC):
        @at.graphed
        @abc.abstractmethod
        def step(self): ...

    with pytest.raises(TypeError, match="abstract"):
        Trainer()


def test_an_error_in_the_step_reaches_the_caller(on_device):
    step, ones = at.graphed(lambda x, y: x @ y), torch.ones(3, device=on_device)
    assert [float(step(ones, ones)) for _ in range(5)] == [3] * 5 and not step.why_not
    with pytest.raises(RuntimeError):
        step(ones, ones[:2])
    assert float(step(ones, ones)) == 3 and not step.why_not
    with pytest.raises(TypeError, match="step is a Tensor"):
        at.graphed(ones)


def test_a_kept_autograd_graph_does_not_tie_a_parameter_to_its_stream():
    from autotune_lib.integrations.graphed.replay import forget_accumulators

    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad, kept, address = torch.ones(3), weight.sin(), weight.data_ptr()
    forget_accumulators([weight])
    assert weight.sin().grad_fn.next_functions[0][0] is not kept.grad_fn.next_functions[0][0]
    assert (weight.data_ptr(), weight.grad.tolist(), weight.dtype) == (address, [1] * 3, torch.float32)


def test_on_the_cpu_a_step_runs_plainly():
    assert set(train_alike("cpu", whole("cpu", 5), stepping(on_mask))) == {"the step's tensors are not on a GPU"}


@pytest.mark.gpu
@pytest.mark.parametrize("scaled", ["", "fused", "scheduled"])
def test_autocast(scaled):
    def make_step(model, optimizer):
        scaler = torch.amp.GradScaler(init_scale=64, enabled=bool(scaled))
        if scaled == "scheduled":
            optim.lr_scheduler.StepLR(optimizer, 3)

        def step(batch):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16 if scaled else torch.bfloat16):
                loss = on_seeds(model, batch)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        return step

    batches = [each.apply(torch.Tensor.float, "x") for each in sampled("cuda")]
    assert not train_alike("cuda", batches, make_step, dtype=torch.float32, atol=0.03, rtol=0.05)[-1]


@pytest.mark.gpu
def test_a_step_that_moves_its_batch():
    model = at.accelerate(sage().to("cuda", torch.float64))
    step = at.graphed(torch.no_grad()(lambda batch: on_seeds(model, batch.to("cuda"))))
    for batch in sampled("cpu"):
        torch.testing.assert_close(step(batch), on_seeds(model, batch).detach())
    assert not step.why_not


@pytest.mark.gpu
def test_dropout_draws_anew():
    model, (data,) = at.accelerate(nn.GAT(WIDTH, 4, 2, dropout=0.5).to("cuda", torch.float64)), whole("cuda", 1)
    step = at.graphed(torch.no_grad()(lambda: model(data.x, data.edge_index).sum()))
    assert len({float(step()) for _ in range(9)}) == 9 and not step.why_not


@pytest.mark.gpu
@pytest.mark.parametrize("wait", ["stream", "event"])
def test_a_capture_that_fails_leaves_the_step_plain_and_right(wait):
    def loss_of(model, data):
        loss = on_mask(model, data)
        (torch.cuda.current_stream() if wait == "stream" else torch.cuda.current_stream().record_event()).synchronize()
        return loss

    assert "synchronize()" in train_alike("cuda", whole("cuda"), stepping(loss_of))[-1]
    assert 0 <= float(torch.rand((), device="cuda")) < 1


@pytest.mark.gpu
def test_replays_pay_for_better_kernels(on_device, monkeypatch, in_step):
    monkeypatch.setattr("autotune_lib.integrations.graphed.slot._REPLAYS_EACH_LOOK", 2)
    monkeypatch.setattr("autotune_lib.runtime.ladder.Ladder._calls_to_pay", lambda _: 0)
    model, (data,) = at.accelerate(sage().to(on_device, torch.float64)), whole(on_device, 1)
    step = at.graphed(torch.no_grad()(lambda: model(data.x, data.edge_index)))
    results = [step() for _ in range(150)]
    torch.testing.assert_close(results[-1], results[0])
    assert not step.why_not and all(not ladder.may_change for ladder in step._variants[0].slots[0]._ladders)


@pytest.mark.parametrize("reads_the_rate", [False, True])
def test_a_rate_that_changes_in_the_middle_of_a_step(on_device, reads_the_rate):
    def make_step(model, optimizer):
        scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=6, threshold=0.9)

        def step(batch):
            optimizer.zero_grad()
            (loss := on_seeds(model, batch)).backward()
            scheduler.step(loss.detach())
            optimizer.step()
            return loss

        return (lambda batch: step(batch) * scheduler.get_last_lr()[0]) if reads_the_rate else step

    batches = [next(sampled(on_device))] * 10
    reasons = train_alike(on_device, batches, make_step, make_optimizer=lambda each: optim.SGD(each, 0.1))
    assert "get_last_lr" in reasons[6] if reads_the_rate else not reasons[6]
