"""Messages that are edited, watched, or passed to code that a recording does not see."""

import pickle

import pytest

import autotune_lib as at
from tests.pytorch.cases import torch
from tests.pytorch.convolutions import WIDTH, mlp
from tests.pytorch.layers import assert_alike, nn, outcome, pair
from tests.pytorch.own_layers import NODES, Written, arguments, gated, written
from tests.pytorch.steps import sampled, stepping, train_alike, whole

# isort: split
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint


def edits_a_view(layer, x_i, x_j, e):
    earlier = x_j * 2
    x_j[:, :3] = 0
    return earlier + x_j


def edits_an_operand(layer, x_i, x_j, e):
    earlier = x_j + (own := e.clone())
    own.mul_(3)
    return earlier * own


_operators = torch.library.Library("tests", "FRAGMENT")
_operators.define("triple(Tensor(a!) x) -> ()")
_operators.impl("triple", lambda x: (x.mul_(3), None)[1], "CompositeExplicitAutograd")


@pytest.mark.parametrize(
    "edit", [torch.ops.tests.triple, torch.vmap(lambda row: row.mul_(3)), lambda own: own.set_(own * 3)]
)
def test_an_operand_that_is_edited_in_an_unusual_way(on_device, edit):
    def message(layer, x_i, x_j, e):
        earlier = x_j + (own := e.clone())
        edit(own)
        return earlier * x_i + own

    both, given = pair(written(message), on_device), arguments("xge", on_device)
    with torch.inference_mode():
        torch.testing.assert_close(*(each(*given) for each in both))


def test_learned_weights_that_are_edited_before_the_backward_pass(on_device):
    found = []
    for layer in pair(lambda: nn.SimpleConv(), on_device):
        x, edges, learned = arguments("xgw", on_device)
        result = layer(x.detach(), edges, weights := learned * 2)
        weights += 1
        found.append(torch.autograd.grad(result.sin().sum(), learned))
    torch.testing.assert_close(*found)


class Doubling(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: 2 * x)


@pytest.mark.parametrize(
    ("function", "stop"),
    [
        (edits_a_view, "`__setitem__` is applied"),
        (edits_an_operand, "an operand is edited in place"),
        (lambda layer, x_i, x_j, e: Doubling.apply(x_i * x_j), "`mul` is applied"),
        (lambda layer, x_i, x_j, e: x_j.sort(1).values + x_i, "`sort` is applied"),
        (lambda layer, x_i, x_j, e: F.dropout(x_j, 0.5), "`dropout` is applied"),
    ],
)
def test_what_cannot_be_recorded_gets_the_real_tensor(on_device, function, stop):
    plain, ours = pair(written(function), on_device)
    assert_alike(plain, ours, *arguments("xge", on_device))
    assert stop in at.layers(ours)[0].work


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    backward = staticmethod(lambda _, grad: 3 * grad)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda _, soft, hard: hard.clone())
    backward = staticmethod(lambda _, grad: (grad, None))


def clips_a_view(layer, x_i, x_j, e):
    heads = (x_i * x_j).view(len(e), 4, -1)
    with torch.no_grad():
        heads.clamp_(-0.1, 0.1)
    return heads.flatten(1) * x_j


def with_parts(function):
    def make():
        layer = Written(function)
        layer.mlp, layer.norm = mlp(), torch.nn.BatchNorm1d(WIDTH)
        layer.table = torch.nn.Embedding(2, WIDTH, max_norm=0.0)
        return layer

    return make


def scripted(body):
    return torch.jit.CompilationUnit(f"def f(x): return {body}\n").f


UNUSUAL = {
    "a Function": lambda layer, i, j, e: Square.apply(i * j),
    "an edit, then a Function": lambda layer, i, j, e: (j.mul_(layer.scale), Square.apply(j))[1],
    "an assignment, then a Function": lambda layer, i, j, e: (j.__setitem__(0, layer.scale), Square.apply(j))[1],
    "a Function that edits": lambda layer, i, j, e: Tripled.apply(m := i * j) + m,
    "two Functions that edit": lambda layer, i, j, e: Tripled.apply(Tripled.apply(i * j)),
    "a Function that ignores it": lambda layer, i, j, e: StraightThrough.apply(i * j, e.sign()),
    "an edit of a view without gradients": clips_a_view,
    "a hook, then a Function": lambda layer, i, j, e: (j.register_hook(torch.neg), Square.apply(j))[1],
    "a copy, then an edit": lambda layer, i, j, e: j[:, :8].contiguous().repeat(1, 3) * j.mul_(2),
    "a reshape, then an edit": lambda layer, i, j, e: (old := j[:, :1].contiguous(), j.mul_(2))[1] + old,
    "a script": lambda layer, i, j, e: scripted("x * x.sigmoid()")(m := i + j) + m,
    "a script that edits": lambda layer, i, j, e: scripted("x.mul_(2.0)")(j) * j,
    "a checkpoint": lambda layer, i, j, e: checkpoint(layer.mlp, i * j, use_reentrant=False),
    "a reentrant checkpoint": lambda layer, i, j, e: checkpoint(torch.sin, i * j, use_reentrant=True),
    "a transform": lambda layer, i, j, e: torch.func.grad(lambda each: (each * j).sin().sum())(e),
    "a running mean": lambda layer, i, j, e: j - layer.norm.running_mean + layer.norm(e + 3),
    "an option that is 0": lambda layer, i, j, e: j + layer.table((e[:, 0] > 0).long()),
    "a bound that is NaN": lambda layer, i, j, e: j.clamp(min=layer.scale * torch.nan).nan_to_num(7.0),
    "forces": lambda layer, i, j, e: torch.autograd.grad(
        (d := (j - i).requires_grad_()).sin().sum(), d, None, True, True
    )[0],
}


@pytest.mark.parametrize("function", [*UNUSUAL.values(), gated], ids=[*UNUSUAL, "gated"])
def test_a_message_whose_input_is_edited_before_the_backward_pass(on_device, function):
    found = []
    for layer in pair(with_parts(function), on_device):
        x, *others = arguments("xge", on_device)
        h = x * 2
        h += layer(h, *others)
        h.sin().sum().backward()
        found.append([h, x.grad, *(each.grad for each in layer.parameters())])
    torch.testing.assert_close(*found, equal_nan=True)


def test_a_parameter_that_only_an_edit_brings_in_gets_its_gradient(on_device):
    x, *others = arguments("xge", on_device)
    assert_alike(*pair(written(UNUSUAL["an edit, then a Function"]), on_device), x.detach(), *others)


def keeps_a_message(layer, x_i, x_j, e):
    layer.kept = x_i * x_j
    return layer.kept.sin()


@pytest.mark.parametrize("is_hooked", [False, True])
def test_a_message_that_the_layer_or_a_hook_keeps_has_its_gradient(on_device, is_hooked):
    found = []
    for layer in pair(written(gated if is_hooked else keeps_a_message), on_device):
        if is_hooked:
            layer.register_message_forward_hook(lambda own, _, result: vars(own).update(kept=result))
        found.append(torch.autograd.grad(layer(*arguments("xge", on_device)).sin().sum(), layer.kept))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    "ask",
    [
        torch.Tensor.retain_grad,
        lambda kept: torch.autograd.grad(kept.sum(), kept),
        lambda kept: kept.sum().backward(inputs=[kept]),
    ],
)
def test_the_gradient_of_a_message_that_was_fused_is_refused(on_device, ask):
    kept = []
    _, ours = pair(written(lambda layer, x_i, x_j, e: kept.append(x_j) or x_j), on_device)
    ours(x := (given := arguments("xge", on_device))[0], *given[1:])
    torch.testing.assert_close(kept[0] + 0, x[given[1][0]])
    with pytest.raises(RuntimeError, match="call its requires_grad_"):
        ask(kept[0])


def test_a_function_that_edits_a_view_is_refused(on_device):
    _, ours = pair(written(lambda layer, x_i, x_j, e: Tripled.apply(x_j.contiguous())), on_device)
    with pytest.raises(RuntimeError, match="give it a clone"):
        ours(*arguments("xge", on_device))


def test_forces_in_evaluation(on_device):
    both, given = pair(written(torch.enable_grad()(UNUSUAL["forces"])), on_device), arguments("xge", on_device)
    with torch.no_grad():
        torch.testing.assert_close(*(each(*given) for each in both))


def test_a_layer_of_an_accelerated_layer_s_class_can_be_pickled():
    layer = type(at.accelerate(Written(gated)))(gated)
    assert type(pickle.loads(pickle.dumps(layer))) is type(layer)


def test_a_linear_of_a_difference_keeps_its_digits(on_device):
    plain, ours = pair(lambda: nn.EdgeConv(mlp(2 * WIDTH), "sum"), on_device, torch.float32)
    for each in (plain, ours):
        each.nn[0].weight.data[:, :WIDTH] = 0
    x, edges = arguments("xg", on_device, torch.float32)
    torch.testing.assert_close(ours(x + 1e5, edges), plain(x + 1e5, edges))


def test_nan_in_a_node_without_edges_reaches_no_weight(on_device):
    both, (x, *others) = pair(with_parts(lambda layer, i, j, e: layer.mlp(j)), on_device), arguments("xge", on_device)
    x.data[NODES - 1] = torch.nan
    torch.testing.assert_close(*(outcome(each, x, *others) for each in both))


class Reordered(Written):
    def forward(self, x, edge_index, e):
        return self.propagate(x, graph=edge_index, e=e)

    def propagate(self, x, graph, e):
        return super().propagate(graph, x=x, e=e)


def test_a_propagate_with_other_parameters(on_device):
    assert_alike(*pair(lambda: Reordered(gated), on_device), *arguments("xge", on_device))


def test_a_parametrization_can_still_be_removed():
    layer = parametrize.register_parametrization(Written(gated), "scale", torch.nn.Softplus())
    assert type(parametrize.remove_parametrizations(at.accelerate(layer), "scale")) is Written


class Tempered(Written):
    temperature = 1.0

    def __init__(self):
        super().__init__(lambda layer, i, j, e: (i * layer.temperature)[:, :, None].sigmoid().flatten(1) * layer.scale)


def on_masked_nodes(layer, batch):
    return layer(batch.x.repeat(1, 4), batch.edge_index, batch.edge_attr.repeat(1, 4))[batch.train_mask].square().mean()


def test_a_replayed_step_is_fused_and_follows_what_its_message_reads(on_device):
    layers = []

    def between(number, layer, _):
        layers.append(layer)
        layer.temperature = 1.0 + (number > 5)

    reasons = train_alike(on_device, whole(on_device, 12), stepping(on_masked_nodes), Tempered, between=between)
    assert not reasons[5] and not reasons[-1] and at.layers(layers[-1])[0].work
    assert reasons[6]


def test_a_step_whose_message_reads_a_tensor_on_the_host_is_not_replayed(on_device):
    make = written(lambda layer, i, j, e: j * float(layer.scale.detach().sum()) * layer.scale)
    reasons = train_alike(on_device, whole(on_device), stepping(on_masked_nodes), make)
    assert "reads a tensor's value on the host" in reasons[-1]


def test_a_padded_step_is_right(on_device):
    def loss_of(layer, batch):
        return layer(batch.x.repeat(1, 4), batch.edge_index, batch.edge_attr.repeat(1, 4))[: batch.batch_size].mean()

    assert not train_alike(on_device, sampled(on_device), stepping(loss_of), written(gated))[-1]
