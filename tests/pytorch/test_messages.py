"""Layers that run on generated kernels give PyG's outputs and gradients, without its tensors for each edge."""

import pickle
from functools import partial
from random import Random

import pytest

import autotune_lib as at
from tests.pytorch.cases import torch
from tests.pytorch.convolutions import WIDTH, WITH_EDGE_TENSORS, WITHOUT_EDGE_TENSORS
from tests.pytorch.layers import assert_alike, nn, outcome, pair
from tests.pytorch.own_layers import EDGES, NODES, Attending, Batched, Relational, Written, arguments, gated, written

# isort: split
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

from autotune_lib.integrations.messages import launches as generated
from benchmarks.training.own_layers import OWN_LAYERS, GatedGCN, InteractionNetwork


def wide_tensors(model, given):
    """How many tensors with at least WIDTH numbers for each edge the forward pass keeps for the backward pass."""
    theirs, found = {each.untyped_storage().data_ptr() for each in given}, {}

    def pack(tensor):
        if tensor.is_floating_point() and (storage := tensor.untyped_storage()).data_ptr() not in theirs:
            is_of_edges = any(EDGES - NODES <= each <= EDGES + 2 * NODES for each in tensor.shape if each % WIDTH)
            found[storage.data_ptr()] = is_of_edges and storage.nbytes() >= (EDGES - NODES) * WIDTH * 8
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda each: each):
        model(*given)
    return sum(found.values())


@pytest.mark.parametrize("name", WITHOUT_EDGE_TENSORS | WITH_EDGE_TENSORS)
def test_pyg_s_convolutions(on_device, name):
    make, letters = (WITHOUT_EDGE_TENSORS | WITH_EDGE_TENSORS)[name]
    (plain, ours), given = pair(make, on_device), arguments(letters, on_device)
    assert_alike(plain, ours, *given)
    if name in WITHOUT_EDGE_TENSORS:
        assert all(each.work and "a tensor for each edge" not in each.work for each in at.layers(ours))
        assert not wide_tensors(ours, given)


@pytest.mark.parametrize("make", [Batched, Relational, Attending, *(partial(each, WIDTH) for each in OWN_LAYERS)])
def test_users_own_layers(on_device, make):
    (plain, ours), given = pair(make, on_device), arguments("xge", on_device)
    assert_alike(plain, ours, *given)
    assert at.layers(ours)[0].work.startswith("fused")
    assert (
        wide_tensors(ours, given)
        == {GatedGCN: 1, InteractionNetwork: 3}.get(type(plain), 0)
        < wide_tensors(plain, given)
    )


F = torch.nn.functional
UNARY = [torch.sigmoid, torch.tanh, torch.sin, torch.cos, torch.erf, torch.abs, torch.square, torch.neg, F.relu, F.elu]
UNARY += [F.selu, F.silu, F.gelu, F.mish, F.softplus, F.hardtanh, F.relu6, lambda x: F.gelu(x, approximate="tanh")]
UNARY += [lambda x: F.leaky_relu(x, 0.3), lambda x: x.clamp(-0.2, 0.3), lambda x: (1 + x * x).log(), lambda x: 1 - x]
UNARY += [lambda x: (x.abs() + 1) ** 1.5, lambda x: (x.abs() + 2).rsqrt(), lambda x: x.tanh().exp(), lambda x: x / 3]
UNARY += [lambda x: x.sum(1, keepdim=True).expand_as(x), lambda x: torch.cat(x.split([5, WIDTH - 5], 1)[::-1], 1)]
UNARY += [lambda x: x.view(-1, 2, 3, 4).transpose(1, 2).flatten(1), lambda x: x.cumsum(1), lambda x: x.clone().mul_(2)]
UNARY += [lambda x: x.unflatten(1, (4, -1)).mean(1).repeat(1, 4), lambda x: x.detach() + x, lambda x: x[:, 3:4] * x]
BINARY = [torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, lambda a, b: a / (1 + b * b)]
BINARY += [lambda a, b: a.where(b > 0, b), lambda a, b: torch.where(b > 0, a, 2.0), lambda a, b: a.clamp(b, b + 1)]


def random_message(random, depth):
    if not depth:
        place = random.randrange(4)
        return lambda layer, *rows: rows[place] if place < 3 else rows[1] * layer.scale
    function = random.choice(random.choice([UNARY, BINARY]))
    operands = [random_message(random, depth - 1) for _ in range(1 + (function in BINARY))]
    return lambda *given: function(*(each(*given).contiguous() for each in operands))


@pytest.mark.parametrize("seed", range(24))
def test_random_messages(on_device, seed):
    random = Random(seed)
    aggr, flow = random.choice(["sum", "mean", "max", "min"]), random.choice(["source_to_target", "target_to_source"])
    plain, ours = pair(written(random_message(random, 3), aggr, flow=flow), on_device)
    assert_alike(plain, ours, *arguments("xge", on_device))
    assert at.layers(ours)[0].work


@pytest.mark.parametrize("aggr", ["sum", "max", "softmax"])
def test_second_derivatives(on_device, aggr):
    def curvature(layer, x, edges, e):
        slopes = torch.autograd.grad(layer(x, edges, e).sin().sum(), [x, e, layer.scale], create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in slopes), [x, e, layer.scale])

    given = arguments("xge", on_device)
    torch.testing.assert_close(*(curvature(each, *given) for each in pair(written(gated, aggr), on_device)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 1e-2), (torch.bfloat16, 1e-1)])
def test_other_dtypes(on_device, dtype, tolerance):
    plain, ours = pair(written(gated, "mean"), on_device, dtype)
    assert_alike(plain, ours, *arguments("xge", on_device, dtype), atol=tolerance, rtol=tolerance)


def as_csr(edges):
    return to_torch_csr_tensor(edges.flip(0), torch.ones_like(edges[0], dtype=torch.float64), NODES)


@pytest.mark.parametrize("form", [torch.Tensor.int, lambda edges: EdgeIndex(edges, sparse_size=(NODES, NODES)), as_csr])
def test_other_forms_of_the_graph(on_device, form):
    (plain, ours), (x, edges) = pair(lambda: nn.ResGatedGraphConv(WIDTH, WIDTH), on_device), arguments("xg", on_device)
    expected = outcome(plain, x, edges if form is torch.Tensor.int else form(edges))
    torch.testing.assert_close(outcome(ours, x, form(edges)), expected)
    assert at.layers(ours)[0].work == "fused sums over each node's edges"


def test_the_rows_of_a_small_table_get_the_gradients_of_many_edges(on_device):
    assert_alike(*pair(Relational, on_device), *arguments("xge", on_device, edges=5000))


def test_a_change_between_calls_is_followed(on_device):
    both, given = pair(written(gated), on_device), arguments("xge", on_device)
    for change in (
        lambda layer: setattr(layer, "function", lambda _, x_i, x_j, e: x_i * x_j * 1.0),
        lambda layer: setattr(layer, "function", lambda _, x_i, x_j, e: x_i * x_j * 2.0),
        lambda layer: layer.register_message_forward_hook(lambda _, __, result: result.cos()),
    ):
        for each in both:
            change(each)
        assert_alike(*both, *given)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint(on_device, is_reentrant):
    found = []
    for layer in pair(written(gated, "max"), on_device):
        checkpoint(layer, *(given := arguments("xge", on_device)), use_reentrant=is_reentrant).sin().sum().backward()
        found.append([given[0].grad, given[2].grad, layer.scale.grad])
    torch.testing.assert_close(*found)


def test_a_layer_can_be_pickled_compiled_and_restored(on_device):
    (plain, ours), given = pair(written(gated), on_device), arguments("xge", on_device)
    assert_alike(plain, loaded := pickle.loads(pickle.dumps(ours)), *given)
    assert at.layers(loaded)[0].work
    assert_alike(plain, torch.compile(loaded, fullgraph=True, backend="aot_eager"), *given)
    assert at.layers(loaded)[0].work
    assert type(at.restore(loaded)) is Written and "last_work" not in vars(loaded)


def test_a_small_new_graph_runs_on_pyg_s_code(on_device):
    plain, ours = pair(written(gated), on_device)
    assert_alike(plain, ours, *arguments("xge", on_device))
    assert "the graph is small" in at.layers(ours)[0].why_not


@pytest.mark.parametrize("aggr", ["sum", "min"])
def test_long_rows_beside_short_and_empty_ones(on_device, aggr):
    (plain, ours), (x, edges, e) = pair(written(gated, aggr), on_device), arguments("xge", on_device, edges=600)
    edges[:, :150] = torch.tensor([[2], [5]])
    assert_alike(plain, ours, x, edges, e)


def test_a_layer_that_leaves_its_own_kernels_says_why(on_device):
    _, ours = pair(lambda: nn.GCNConv(WIDTH, WIDTH, flow="target_to_source"), on_device)
    ours(*arguments("xg", on_device))
    assert "our kernels, which fused sums over each node's edges; it left its own kernels because its flow" in str(
        at.layers(ours)[0]
    )


def test_several_aggregations_share_their_launches(on_device, monkeypatch):
    jobs, run = [], generated.run
    monkeypatch.setattr(generated, "run", lambda job, operands: jobs.append(job.reduce) or run(job, operands))
    assert_alike(*pair(WITHOUT_EDGE_TENSORS["PNAConv"][0], on_device), *arguments("xg", on_device))
    assert jobs == [("amax", "amin", "sum", "sum"), ("sum", "sum"), ("sum",), ("sum",)]


@pytest.mark.parametrize(("name", "forward"), [("TAGConv", ["spmm"] * 2), ("AGNNConv", ["sddmm", "spmm"])])
def test_plain_products_run_on_the_tuned_kernels(on_device, launches, name, forward):
    make, letters = WITHOUT_EDGE_TENSORS[name]
    pair(make, on_device)[1](*arguments(letters, on_device))
    assert launches == forward


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
def test_a_product_with_adj_t_runs_on_the_tuned_kernels_and_follows_its_values(on_device, launches, dtype, layout):
    (x, edges), both = arguments("xg", on_device, dtype), pair(lambda: nn.GraphConv(WIDTH, WIDTH), on_device, dtype)
    adjacency = as_csr(edges).to(dtype).to_sparse(layout=layout)
    for _ in range(2):
        adjacency.values().copy_(torch.rand(adjacency._nnz()))
        assert_alike(*both, x, adjacency)
    assert launches == ["spmm"] * 4
