"""Unusual graphs, layers and uses, for which an accelerated layer gives PyG's own result or error."""

from types import SimpleNamespace

import pytest

import autotune_lib as at
from autotune_lib.gpu.driver import GpuError
from tests.conftest import HAS_GPU
from tests.pytorch.cases import torch
from tests.pytorch.layers import EDGES, LAYERS, NODES, WIDTH, assert_alike, inputs, nn, pair, runs_on_ours, why_not

pyg = pytest.importorskip("torch_geometric")
pytestmark = pytest.mark.filterwarnings("ignore:The usage of", "ignore:Sparse")
not_on_a_gpu = pytest.mark.skipif(HAS_GPU, reason="PyG's error would end the process's use of the GPU")


def assert_same_error(plain, ours, *given):
    with pytest.raises((RuntimeError, IndexError, ValueError, TypeError, AssertionError)) as expected:
        plain(*given)
    with pytest.raises(expected.type) as found:
        ours(*given)
    assert str(found.value) == str(expected.value)


def as_csr(edges):
    return pyg.utils.to_torch_csr_tensor(edges.flip(0), size=NODES).double()


@pytest.mark.parametrize("convert", [pyg.EdgeIndex, as_csr, torch.Tensor.int])
@pytest.mark.parametrize("make", [lambda: nn.GCNConv(WIDTH, 4, cached=True), lambda: nn.APPNP(2, 0.1, cached=True)])
def test_a_cache_of_another_kind_of_graph(on_device, make, convert):
    (plain, ours), (x, edges) = pair(make, on_device), inputs(on_device)
    assert_alike(plain, ours, x, convert(edges))
    assert_alike(plain, ours, x, edges.flip(0))


def test_a_plain_cache_serves_any_later_graph(on_device):
    (plain, ours), (x, edges) = pair(LAYERS["gcn, cached"][0], on_device), inputs(on_device)
    for later in (edges, pyg.EdgeIndex(edges.flip(0)), as_csr(edges)):
        assert_alike(plain, ours, x, later)
        assert runs_on_ours(ours)


@pytest.mark.parametrize("name", ["lg", "sg", "appnp", "transformer"])
def test_attributes_that_a_layer_does_not_read(on_device, name):
    for layer in (models := pair(LAYERS[name][0], on_device)):
        for attribute, value in {"improved": True, "add_self_loops": True, "normalize": False}.items():
            vars(layer).setdefault(attribute, value)
    assert_alike(*models, *inputs(on_device, None if name == "transformer" else "weights"))


def padded(node):
    return [[*row, node, node] for row in EDGES]


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "node"),
    [(name, node) for name in ("gcn", "gat, edges", "gatv2") for node in (-1, NODES)]
    + [("gcn, weighted", -1), ("appnp, dropping", NODES), ("sg", -1)],
)
def test_padding_is_dropped_with_the_self_loops(on_device, name, node, is_compiled):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1], padded(node))
    if name == "gcn, weighted":
        given[2].detach()[-2:] = 3  # a GPU takes either weight for the last node's loop
    if name == "appnp, dropping" and is_compiled:
        plain.dropout = ours.dropout = 1e-12  # its draws are not PyG's
    assert_alike(plain, torch.compile(ours, fullgraph=True, backend="eager") if is_compiled else ours, *given)
    assert runs_on_ours(ours)


@not_on_a_gpu
@pytest.mark.parametrize("node", [-1, NODES])
@pytest.mark.parametrize("name", ["sage, max", "gine", "transformer", "lg", "gcn, as it is", "rgcn"])
def test_other_ids_out_of_range_are_an_assertion_as_in_pyg(on_device, name, node):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1], padded(node))
    with pytest.raises(GpuError, match="device-side assert"):
        ours(*given)
    with at.options(deterministic=True):  # which checks a new graph on the host
        assert_same_error(plain, ours, *given)


def with_a_type(place, kind):
    (given := inputs(place, "types"))[2][4] = kind
    return given


@pytest.mark.parametrize("kind", [-1, 3])
@pytest.mark.parametrize("name", ["rgcn", "rgcn, bases"])
def test_an_unknown_type_is_an_error(on_device, name, kind):
    _, ours = pair(LAYERS[name][0], on_device)
    with at.options(deterministic=True), pytest.raises(RuntimeError, match="edge_type an unknown type"):
        torch.compile(ours, fullgraph=True, backend="eager")(*with_a_type(on_device, kind))
    if not HAS_GPU:
        with pytest.raises(GpuError, match="device-side assert"):
            ours(*with_a_type(on_device, kind))


@pytest.mark.parametrize(("name", "setting"), [("rgcn, blocks", None), ("rgcn", False)])
def test_or_is_dropped_where_pyg_drops_it(on_device, monkeypatch, name, setting):
    monkeypatch.setattr(pyg.backend, "use_segment_matmul", setting)
    plain, ours = pair(LAYERS[name][0], on_device)
    assert_alike(plain, ours, *with_a_type(on_device, 3))
    assert runs_on_ours(ours)


@pytest.mark.parametrize(
    ("setting", "relations", "width", "aggr", "is_ours"),
    [
        (True, 3, 4, "mean", False),
        (True, 3, 4, "max", False),
        (True, 3, 4, "sum", True),
        (False, 3, 4, "mean", True),
        (None, 3, 4, "mean", True),
        (None, 200, 200, "mean", False),
    ],
)
def test_pyg_lib_s_mean_is_over_all_relations(on_device, monkeypatch, setting, relations, width, aggr, is_ours):
    def segment_matmul(x, starts, weights):
        return torch.cat([part @ each for part, each in zip(x.split(starts.diff().tolist()), weights, strict=True)])

    library = SimpleNamespace(ops=SimpleNamespace(segment_matmul=segment_matmul))
    monkeypatch.setattr(nn.conv.rgcn_conv, "pyg_lib", library)
    monkeypatch.setattr(pyg.typing, "WITH_SEGMM", True)
    monkeypatch.setattr(pyg.backend, "use_segment_matmul", setting)
    plain, ours = pair(lambda: nn.RGCNConv(WIDTH, width, relations, aggr=aggr), on_device)
    assert_alike(plain, ours, *inputs(on_device, "types"))
    assert runs_on_ours(ours) == is_ours


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_rgcn_that_learns_nothing_makes_no_row_for_every_relation(on_device, launches, is_frozen):
    plain, ours = pair(lambda: nn.RGCNConv(64, 2, 100).requires_grad_(not is_frozen), on_device, torch.float32)
    given = torch.rand(700, 64, device=on_device), *inputs(on_device, "types")[1:]
    with torch.set_grad_enabled(is_frozen):
        torch.testing.assert_close(ours(*given), plain(*given))
    assert "too much memory" in why_not(ours) and not launches


EDITED = LAYERS | {
    "gin, max": (lambda: nn.GINConv(torch.nn.Linear(WIDTH, 4), aggr="max"), None),
    "sage, max, no root": (lambda: nn.SAGEConv(WIDTH, 4, "max", root_weight=False), None),
    "sage, max, frozen": (lambda: nn.SAGEConv(WIDTH, 4, "max").requires_grad_(False), None),
    "graph, frozen": (lambda: nn.GraphConv(WIDTH, 4).requires_grad_(False), "weights"),
    "lg, weighted": (lambda: nn.LGConv(), "weights"),
    "appnp, min": (lambda: nn.APPNP(1, 0.1, aggr="min"), None),
    "rgcn, max, no root": (lambda: nn.RGCNConv(WIDTH, 4, 3, aggr="max", root_weight=False), "types"),
}


@pytest.mark.parametrize("name", EDITED)
def test_what_pyg_lets_one_edit_before_the_backward_pass(on_device, name):
    def gradients(model, edited, constant):
        torch.manual_seed(0)
        leaves = inputs(on_device, EDITED[name][1])
        given = [(each.detach() if place == constant else each).clone() for place, each in enumerate(leaves)]
        for _ in range(2):
            result = model(*given)
        [*given, result][edited].mul_(2)
        wanted = [each for each in (*leaves, *model.parameters()) if each.requires_grad]
        return torch.autograd.grad(result.sum(), wanted, allow_unused=True)

    (plain, ours), compared = pair(EDITED[name][0], on_device), 0
    has_floats = EDITED[name][1] in ("weights", "features")
    for case in [(0, None), (-1, None), *[(0, 2), (2, 0), (2, None)] * has_floats]:
        try:
            expected = gradients(plain, *case)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
        else:
            torch.testing.assert_close(gradients(ours, *case), expected)
            compared += 1
    assert compared


def test_a_residual_in_place_around_a_compiled_maximum(on_device):
    def gradient(layer):
        x, edges = inputs(on_device)
        h = 2 * x
        h += layer(h, edges)
        return torch.autograd.grad(h.sin().sum(), x)

    plain, ours = pair(lambda: nn.GINConv(torch.nn.Identity(), aggr="max"), on_device)
    torch.testing.assert_close(gradient(torch.compile(ours, fullgraph=True)), gradient(plain))
    assert runs_on_ours(ours)


def test_a_maximum_copies_nothing_that_pyg_keeps_too(on_device):
    (_, ours), (x, edges), saved = pair(LAYERS["sage, max"][0], on_device), inputs(on_device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each), lambda _: None):
        ours(x, edges)
    assert {each.data_ptr() for each in saved if each.shape == x.shape and each.equal(x)} == {x.data_ptr()}


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GATConv(-1, 2, residual=True, edge_dim=-1),
        lambda: nn.GATConv((-1, -1), 2, residual=True, edge_dim=-1),
        lambda: nn.GATv2Conv(-1, 2, residual=True, edge_dim=-1),
        lambda: nn.TransformerConv(-1, 2, edge_dim=-1),
        lambda: nn.GINEConv(torch.nn.Linear(WIDTH, 2), edge_dim=-1),
    ],
)
def test_lazy_layers_draw_the_same_first_weights(on_device, make):
    plain, ours = pair(make, on_device)
    assert_alike(plain, ours, *inputs(on_device, "features"))
    assert runs_on_ours(ours)


@pytest.mark.parametrize("name", ["sage", "sage, max", "gin", "gine", "transformer", "gcn, as it is"])
def test_meta_tensors(name):
    (plain, ours), given = pair(LAYERS[name][0], "meta"), inputs("meta", LAYERS[name][1])
    assert ours(*given).shape == plain(*given).shape and why_not(ours) == "its tensors are not on a GPU"


@pytest.mark.parametrize(
    ("name", "attribute", "make", "is_ours"),
    [
        ("gine, projected", "lin", lambda: torch.nn.Linear(WIDTH, WIDTH), True),
        ("gine, projected", "lin", lambda: torch.nn.Linear(WIDTH, 1), False),
        ("gine, projected", "lin", lambda: nn.MLP([WIDTH, 3, WIDTH]), False),
        ("gine, projected", "lin", torch.nn.Identity, False),
        ("gcn", "lin", lambda: nn.MLP([WIDTH, 3, 4]), True),
        ("gat, edges", "lin_edge", lambda: nn.MLP([WIDTH, 3, 8]), True),
    ],
)
def test_a_replaced_linear_layer(on_device, name, attribute, make, is_ours):
    def changed():
        setattr(layer := LAYERS[name][0](), attribute, make())
        return layer

    plain, ours = pair(changed, on_device)
    assert_alike(plain, ours, *inputs(on_device, LAYERS[name][1]))
    assert runs_on_ours(ours) == is_ours


@pytest.mark.parametrize(
    ("make", "extra"),
    [
        (lambda: nn.TransformerConv(WIDTH, 4, edge_dim=1), "weights"),
        (lambda: nn.TransformerConv(WIDTH, 4, edge_dim=1), None),
        (lambda: nn.GATConv(WIDTH, 4, dropout=1.5), None),
        (lambda: nn.APPNP(1, 0.1, 0.5, normalize=False), None),
    ],
)
def test_wrong_calls_give_pyg_s_error(on_device, make, extra):
    assert_same_error(*pair(make, on_device), *inputs(on_device, extra))


@pytest.mark.parametrize("name", [name for name in LAYERS if "," not in name])
def test_so_does_a_missing_argument(on_device, name):
    assert_same_error(*pair(LAYERS[name][0], on_device), inputs(on_device)[0])


@pytest.mark.parametrize("name", [name for name in LAYERS if "," not in name])
def test_cpu_tensors_run_pyg_s_own_code(launches, name):
    plain, ours = pair(LAYERS[name][0], "cpu")
    assert_alike(plain, ours, *inputs("cpu", LAYERS[name][1]), atol=0, rtol=0)
    assert str(at.layers(ours)[0]).endswith("PyG's code, because its tensors are not on a GPU") and not launches
