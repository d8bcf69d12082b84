"""Each accelerated layer beside PyTorch Geometric's."""

import pytest

import autotune_lib as at
from tests.pytorch.cases import BACKEND, torch
from tests.pytorch.layers import BIPARTITE, LAYERS, NODES, assert_alike, inputs, nn, outcome, pair, runs_on_ours

pytestmark = pytest.mark.filterwarnings("ignore:The usage of")


@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_gradients_are_pyg_s(on_device, name, launches):
    make, extra = LAYERS[name]
    plain, ours = pair(make, on_device)
    assert_alike(plain, ours, *inputs(on_device, extra))
    assert launches and runs_on_ours(ours) and repr(ours) == repr(plain) and isinstance(ours, type(plain))
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_with_no_edges(on_device, name):
    make, extra = LAYERS[name]
    plain, ours = pair(make, on_device)
    assert_alike(plain, ours, *inputs(on_device, extra, [[], []]))


@pytest.mark.parametrize("is_cast", [False, True])
@pytest.mark.parametrize("name", ["gat", "gat, edges", "gat, two projections"])
def test_gat_s_terms_as_a_matrix_product(on_device, name, is_cast, monkeypatch):
    monkeypatch.setattr("autotune_lib.integrations.pyg.attentions._FEW_FEATURES", 0)
    models = pair(LAYERS[name][0], on_device, torch.float32)
    for each in models:
        each.forward = torch.autocast(on_device, enabled=is_cast)(each.forward)
    tolerances = {"atol": 0.15, "rtol": 0.05} if is_cast else {}
    assert_alike(*models, *inputs(on_device, LAYERS[name][1], dtype=torch.float32), **tolerances)


@pytest.mark.parametrize("name", BIPARTITE)
def test_bipartite_inputs(on_device, name, launches):
    make, extra = LAYERS[name]
    plain, ours = pair(make, on_device)
    assert_alike(plain, ours, *inputs(on_device, extra, targets=6))
    assert launches and runs_on_ours(ours)


@pytest.mark.parametrize("name", ["sage", "graph", "gin", "gat"])
@pytest.mark.parametrize("targets", [None, 6, NODES + 2])
def test_targets_without_features(on_device, name, targets, launches):
    plain, ours = pair(LAYERS[name][0], on_device)
    (x, edges), size = inputs(on_device), targets and (NODES, targets)
    for _ in range(2):
        torch.testing.assert_close(*(outcome(each, (x, None), edges, size=size) for each in (ours, plain)))
    assert launches and runs_on_ours(ours)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", [name for name in LAYERS if "max" not in name and "min" not in name])
def test_autocast_gives_pyg_s_dtype(on_device, name, dtype):
    make, extra = LAYERS[name]
    plain, ours = pair(make, on_device, torch.float32)
    given = inputs(on_device, extra, dtype=torch.float32)
    for each in (plain, ours):
        each.forward = torch.autocast(on_device, dtype)(each.forward)
    assert_alike(plain, ours, *given, atol=0.15, rtol=0.05)
    assert runs_on_ours(ours)


@pytest.mark.parametrize("name", LAYERS)
def test_it_compiles_as_one_graph(on_device, name, launches):
    make, extra = LAYERS[name]
    plain, ours = pair(lambda: make().eval(), on_device)
    compiled = torch.compile(ours, fullgraph=True, backend=BACKEND if "," not in name else "aot_eager")
    assert_alike(plain, compiled, *inputs(on_device, extra))
    assert_alike(plain, compiled, *inputs(on_device, extra, [[0, 2, 8, 8], [1, 2, 1, 0]]))
    assert launches and runs_on_ours(ours)


@pytest.mark.parametrize(
    "name", ["gcn, weighted", "graph, min", "gine", "gat, edges", "gatv2, edges", "transformer, edges"]
)
def test_second_derivatives(on_device, name):
    def penalty(model):
        x, *others = inputs(on_device, LAYERS[name][1])
        (slope,) = torch.autograd.grad(model(x, *others).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, others[1], *model.parameters()])

    torch.testing.assert_close(*map(penalty, pair(LAYERS[name][0], on_device)))


@pytest.mark.parametrize("kind", [nn.GATConv, nn.GATv2Conv, nn.TransformerConv])
def test_dropout_follows_the_mode_and_the_seed_and_keeps_the_mean(on_device, kind):
    plain, ours = pair(lambda: kind(6, 2, heads=400, dropout=0.4, concat=False), on_device)
    given = inputs(on_device)
    dropped, again, other = outcome(ours, *given)[0][0], outcome(ours, *given)[0][0], ours(*given)
    assert dropped.equal(again) and not dropped.equal(other)
    assert_alike(plain.eval(), ours.eval(), *given)
    assert 1e-4 < (dropped - ours(*given)).abs().max() < 0.06


def hetero_inputs(place):
    (papers, authors), edges = inputs(place, targets=6)
    x = {"paper": papers, "author": authors}
    return x, {
        ("paper", "cites", "paper"): edges,
        ("paper", "by", "author"): edges,
        ("author", "of", "paper"): edges.flip(0),
    }


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.SAGEConv(6, 5), nn.GATConv(5, 2, 2, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


@pytest.mark.parametrize("is_converted_later", [False, True])
def test_to_hetero(on_device, is_converted_later):
    x, edges = hetero_inputs(on_device)

    def converted(model):
        torch.manual_seed(0)
        return nn.to_hetero(model, (list(x), list(edges))).to(on_device, torch.float64)

    ours = converted(at.accelerate(Mixed())) if is_converted_later else at.accelerate(converted(Mixed()))
    (plain := converted(Mixed())).load_state_dict(ours.state_dict())
    assert_alike(plain, ours, x, edges)
    assert len(at.layers(ours)) == 6 and runs_on_ours(ours)


def test_hetero_conv_with_lazy_layers(on_device):
    x, edges = hetero_inputs(on_device)
    kinds = [lambda: nn.GCNConv(-1, 4), lambda: nn.TransformerConv(-1, 4), lambda: nn.GraphConv((-1, -1), 4)]
    plain, ours = pair(lambda: nn.HeteroConv({key: make() for key, make in zip(edges, kinds, strict=True)}), on_device)
    ours(x, edges), plain(x, edges), plain.load_state_dict(ours.state_dict())
    assert_alike(plain, ours, x, edges)
    assert runs_on_ours(ours)
