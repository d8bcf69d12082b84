"""Under torch.compile, too, messages run on generated kernels and give PyG's outputs and gradients."""

from functools import partial

import pytest

import autotune_lib as at
from tests.pytorch.cases import BACKEND, torch
from tests.pytorch.convolutions import WIDTH, WITHOUT_EDGE_TENSORS, pna
from tests.pytorch.layers import assert_alike, outcome, pair
from tests.pytorch.own_layers import EDGES, Attending, Batched, Relational, arguments, gated, written
from tests.pytorch.test_messages import wide_tensors
from tests.pytorch.test_unusual_messages import UNUSUAL, edits_a_view, edits_an_operand, with_parts

# isort: split
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad

from benchmarks.training.own_layers import GatedGCN, InteractionNetwork

compiled = partial(torch.compile, fullgraph=True, backend=BACKEND)
LAYERS = {name: WITHOUT_EDGE_TENSORS[name] for name in ("CGConv", "GENConv", "PNAConv", "GCNConv, reversed")}
LAYERS |= {each.__name__: (each, "xge") for each in (Batched, Relational, Attending)}


@pytest.mark.parametrize("name", LAYERS)
def test_a_compiled_layer_keeps_no_tensor_for_each_edge(on_device, name):
    make, letters = LAYERS[name]
    (plain, ours), given = pair(make, on_device), arguments(letters, on_device)
    assert_alike(plain, program := compiled(ours, fullgraph="GCN" not in name), *given)
    assert at.layers(ours)[0].work.startswith("fused")
    if BACKEND == "inductor" or name not in ("GENConv", "Attending"):  # other backends keep needless copies there
        assert not wide_tensors(program, given)


@pytest.mark.parametrize("kind", [GatedGCN, InteractionNetwork])
def test_a_layer_that_returns_its_messages(on_device, kind):
    plain, ours = pair(partial(kind, WIDTH), on_device)
    assert_alike(plain, compiled(ours), *arguments("xge", on_device))
    assert "a tensor for each edge is made" in at.layers(ours)[0].work


@pytest.mark.parametrize(
    "function",
    [edits_a_view, edits_an_operand]
    + [
        UNUSUAL[name]
        for name in ("an edit, then a Function", "a reshape, then an edit", "a checkpoint", "a running mean")
    ],
)
def test_edits_and_code_that_the_mode_does_not_see(on_device, function):
    plain, ours = pair(with_parts(function), on_device)
    assert_alike(plain, compiled(ours), *arguments("xge", on_device))


@pytest.mark.parametrize("make", [written(gated, "max"), Attending])
def test_other_sizes_of_the_graph_need_no_more_programs(on_device, make):
    (plain, ours), counter = pair(make, on_device), CompileCounterWithBackend(BACKEND)
    program = compiled(ours, backend=counter)
    for more in range(4):
        x, *others = arguments("xge", on_device, edges=EDGES + 20 * more)
        assert_alike(plain, program, torch.cat([x, x[:more]]), *others)
    assert counter.frame_count == 2 and at.layers(ours)[0].work


def test_a_changed_attribute_is_followed(on_device):
    both = pair(written(lambda layer, x_i, x_j, e: (x_i * layer.factor).tanh() * x_j), on_device)
    program = compiled(both[1])
    for factor in (1.0, 2.0, 3.0):
        both[0].factor = both[1].factor = factor
        assert_alike(both[0], program, *arguments("xge", on_device))


def test_a_graph_break_in_a_message_leaves_the_layer_to_pyg(on_device):
    plain, ours = pair(written(lambda layer, x_i, x_j, e: (x_i * e, torch._dynamo.graph_break())[0] * x_j), on_device)
    assert_alike(plain, compiled(ours, fullgraph=False), *arguments("xge", on_device))
    assert not at.layers(ours)[0].is_accelerated
    assert not torch.overrides._get_current_function_mode_stack()


def test_the_default_backend(on_device):
    plain, ours = pair(Batched, on_device)
    assert_alike(plain, torch.compile(ours, fullgraph=True), *arguments("xge", on_device))


def test_a_tangent_passes_through(on_device):
    def tangent(layer, x, *others):
        with torch.no_grad(), forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            return forward_ad.unpack_dual(dual + layer(dual, *others)).tangent

    (plain, ours), given = pair(written(gated), on_device), [each.detach() for each in arguments("xge", on_device)]
    torch.testing.assert_close(compiled(tangent, backend="aot_eager")(ours, *given), tangent(plain, *given))


def test_inference(on_device):
    plain, ours = pair(written(edits_an_operand), on_device)
    with torch.inference_mode():
        torch.testing.assert_close(compiled(ours)(*(given := arguments("xge", on_device))), plain(*given))
    assert at.layers(ours)[0].work


def test_a_model_on_the_host_is_left_to_the_compiler():
    (plain, ours), given = pair(pna, "cpu"), arguments("xg", "cpu")
    torch.testing.assert_close(outcome(compiled(ours, backend="aot_eager"), *given), outcome(plain, *given))
    assert not at.layers(ours)[0].work
