"""An accelerated model follows what its `edge_index` holds, with no wait for the GPU, and keeps no graph too long."""

import gc
import weakref

import pytest

import autotune_lib as at
from tests.conftest import HAS_GPU
from tests.counting import counted
from tests.pytorch.cases import torch
from tests.pytorch.layers import LAYERS, NODES, WIDTH, assert_alike, inputs, nn, outcome, pair

KINDS = ["gcn", "gcn, weighted", "sage", "sage, max", "graph, min", "gine", "gat", "gat, edges", "transformer"]


@pytest.fixture
def known(monkeypatch, in_step):
    """A weak reference to each known matrix. A graph becomes one in its layers' third call."""
    from autotune_lib.integrations.torch import graphs

    found, make = [], graphs.KnownMatrix

    def noting(*arguments):
        found.append(weakref.ref(matrix := make(*arguments)))
        return matrix

    for name, value in {"KnownMatrix": noting, "CALLS_BEFORE_PLANS": 3, "LEAST_PLANNED_WORK": 1}.items():
        monkeypatch.setattr(graphs, name, value)
    return found


def alive(known):
    return sum(each() is not None for each in known)


def models(place, is_compiled=False, kind=nn.GCN):
    plain, ours = pair(lambda: kind(WIDTH, 4, num_layers=3), place)
    return plain, torch.compile(ours, fullgraph=True, backend="aot_eager") if is_compiled else ours


def refill(edges, shift):
    """Writes other edges, with another number of self loops, in a way that torch does not count."""
    version = edges._version
    edges.data[0] = (edges[0] + shift) % NODES
    assert edges._version == version


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("kind", [nn.GCN, nn.GAT])
def test_one_matrix_serves_all_layers_and_steps(on_device, known, kind, is_compiled):
    (plain, ours), (x, edges) = models(on_device, is_compiled, kind), inputs(on_device)
    for _ in range(4):
        assert_alike(plain, ours, x, edges[:, :])
    assert len(known) == 1 and known[0]().last_plans


@pytest.mark.parametrize("name", [*KINDS, "gatv2, edges", "rgcn"])
def test_a_refill_behind_torch_s_back_is_followed(on_device, known, name):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    for shift in (0, 0, 0, 0, 1, 3, NODES - 4):  # the last one brings the known graph back
        refill(given[1], shift)
        assert_alike(plain, ours, *given)


@pytest.mark.parametrize("way", ["compiled", "large", "deterministic", "estimate"])
@pytest.mark.parametrize("kind", [nn.GCN, nn.GraphSAGE])
def test_so_it_is_in_every_way_of_running(on_device, known, monkeypatch, kind, way):
    (plain, ours), (x, edges) = models(on_device, way == "compiled", kind), inputs(on_device)
    if way == "large":
        monkeypatch.setattr("autotune_lib.integrations.torch.graphs.MOST_GROUPED_EDGES", 5)
    with at.options(deterministic=way == "deterministic", mode="estimate" if way == "estimate" else "auto"):
        for shift in (0, 0, 0, 0, 1, 0, 2):
            refill(edges, shift)
            assert_alike(plain, ours, x, edges)
    assert len(known) == (3 if way == "large" else 1)


def test_a_refill_does_not_reach_an_earlier_call_s_backward_pass(on_device, known):
    (plain, ours), (x, edges) = models(on_device), inputs(on_device)
    for _ in range(3):
        ours(x, edges)
    losses = [model(x, edges).sin().sum() for model in (plain, ours)]
    refill(edges, 2)
    ours(x, edges)
    torch.testing.assert_close(*(torch.autograd.grad(each, x) for each in losses))


@pytest.mark.parametrize("shift", [0, 1])
def test_second_derivatives_follow_a_refill(on_device, known, shift):
    (plain, ours), (x, edges) = pair(LAYERS["gat"][0], on_device), inputs(on_device)
    for _ in range(4):
        ours(x, edges)
    refill(edges, shift)
    firsts = [torch.autograd.grad(model(x, edges).sin().sum(), x, create_graph=True)[0] for model in (plain, ours)]
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in firsts))


def test_dropout_drops_the_same_weights_of_a_known_graph(on_device, known):
    (_, ours), (x, edges) = pair(lambda: nn.GATConv(WIDTH, 4, 2, dropout=0.5), on_device), inputs(on_device)
    outcomes = [outcome(ours, x, edges) for _ in range(5)]
    assert known[0]().last_plans
    torch.testing.assert_close(outcomes[0], outcomes[-1])


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("name", ["gcn", "sage", "gat, edges", "rgcn"])
def test_a_graph_that_takes_several_blocks_to_group(on_device, name, is_sorted):
    """It has long rows and columns, many self loops, and nodes with no edges."""
    (plain, ours), random = pair(LAYERS[name][0], on_device), torch.Generator().manual_seed(0)
    edges = (torch.rand(2, 3500, generator=random) ** 5 * 1200).long()
    given = inputs(on_device, LAYERS[name][1], edges.tolist())
    given[0] = torch.rand(1300, WIDTH, generator=random, dtype=torch.float64).to(on_device).requires_grad_()
    with at.options(deterministic=is_sorted):
        ours(*given)
        given[1].data.copy_(given[1].flip(0))
        assert_alike(plain, ours, *given)
        assert not is_sorted or ours(*given).equal(ours(*given))


@pytest.mark.parametrize(("kind", "is_compiled"), [(nn.GCN, False), (nn.GAT, False), (nn.GraphSAGE, True)])
@pytest.mark.parametrize("is_new", [False, True])
def test_no_step_waits_for_the_gpu(emulated, on_device, known, monkeypatch, kind, is_compiled, is_new):
    if HAS_GPU:
        pytest.skip("the emulation counts the waits")
    (_, ours), (x, edges) = models(on_device, is_compiled, kind), inputs(on_device)
    monkeypatch.setattr("autotune_lib.integrations.torch.graphs.CALLS_BEFORE_PLANS", 4)
    for _ in range(5):
        ours(x, edges).sum().backward()
    with counted(emulated) as counts:
        ours(x, edges.clone() if is_new else edges).sum().backward()
    assert counts.launches and not counts.waits


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_edit_in_place_makes_a_new_graph(on_device, known, is_compiled):
    (plain, ours), (x, edges) = models(on_device, is_compiled), inputs(on_device)
    for edit in (lambda: None, lambda: edges[0, :3].fill_(8), lambda: edges.copy_(edges.flip(0))):
        edit()
        for _ in range(3):
            assert_alike(plain, ours, x, edges)
    gc.collect()
    assert (len(known), alive(known)) == (3, 1)


def test_one_in_inference_mode_is_followed(on_device, known):
    plain, ours = models(on_device)
    with torch.inference_mode():
        x, edges = inputs(on_device)
        for node in (8, 8, 7):
            edges[0, 0] = node
            torch.testing.assert_close(ours(x, edges), plain(x, edges))


def test_one_compiled_program_serves_every_copy_of_a_model(on_device):
    from torch._dynamo.testing import CompileCounter

    backend = CompileCounter()
    for _ in range(3):
        plain, ours = models(on_device, kind=nn.GAT)
        assert_alike(plain, torch.compile(ours, fullgraph=True, backend=backend), *inputs(on_device))
    assert backend.frame_count == 1


@pytest.mark.parametrize("way", ["eager", "compiled", "large"])
def test_a_cache_s_weights_are_stored_and_still_followed(on_device, known, monkeypatch, way):
    plain, ours = pair(lambda: nn.GCNConv(WIDTH, 4, cached=True), on_device, torch.float32)
    model = torch.compile(ours, fullgraph=True, backend="aot_eager") if way == "compiled" else ours
    monkeypatch.setattr("autotune_lib.integrations.torch.graphs.MOST_GROUPED_EDGES", 5 if way == "large" else 100)
    given = inputs(on_device, dtype=torch.float32)
    for factor in (1, 1, 1, 1, 1, 3):
        assert_alike(plain, model, *given)
        for each in (plain, ours):
            each._cached_edge_index[1].data[0] *= factor
    assert known[0]().state().matrix.values is not None
    assert_alike(plain, model, *given)


def test_a_refill_of_the_types_is_followed(on_device, known):
    (plain, ours), given = pair(lambda: nn.RGCNConv(WIDTH, 4, 3), on_device), inputs(on_device, "types")
    for count in (0, 0, 0, 0, 5):
        given[2].data[:count] = 0
        assert_alike(plain, ours, *given)
    assert len(known) == 1


def test_edges_that_a_compiled_program_makes_may_share_their_memory(on_device):
    (plain, ours), (x, edges) = pair(lambda: nn.SAGEConv(WIDTH, WIDTH), on_device), inputs(on_device)

    def chain(layer):
        return layer(layer(layer(x, edges), (edges + 1) % 9), (edges + 2) % 9)

    with torch.no_grad():
        torch.testing.assert_close(torch.compile(chain, fullgraph=True)(ours), chain(plain))


def test_a_known_matrix_ends_with_its_edge_index(on_device, known):
    (_, ours), (x, edges) = models(on_device), inputs(on_device)
    gc.disable()
    try:
        for _ in range(3):
            ours(x, edges).sum().backward()
        assert alive(known) == 1
        del edges
        assert alive(known) == 0
    finally:
        gc.enable()


def test_a_replayed_ticket_finds_its_graph_by_its_token(emulated, on_device, known):
    """torch.compile's CUDA graphs give a backward pass new tensors on the same memory."""
    if HAS_GPU:
        pytest.skip("it pretends to capture")
    from autotune_lib.integrations.torch import ops
    from autotune_lib.integrations.torch.graphs import graph_ticket
    from autotune_lib.integrations.torch.handles import ON_TICKET, Handle

    x, edges = inputs(on_device)
    emulated.capturing = True
    ticket = graph_ticket("layer", "plain", NODES, NODES, edges, None)
    emulated.capturing, holder = False, vars(ticket.untyped_storage()).pop("autotune_holder")
    found = ops.spmm(Handle(ON_TICKET, False, NODES, NODES, 0, ticket), x, None, "sum")
    torch.testing.assert_close(found, torch.zeros_like(x).index_add(0, edges[1], x[edges[0]]))
    with pytest.raises(RuntimeError, match="were copied"):
        ops.spmm(Handle(ON_TICKET, False, NODES, NODES, 0, ticket.clone()), x, None, "sum")
    assert holder


def on_a_side_stream(call, times=3):
    (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(times):
            call()
    torch.cuda.current_stream().wait_stream(stream)


def results_and_gradients(model, *given):
    result = model(*given)
    return result.detach(), torch.autograd.grad(result.sin().sum(), [given[0], *model.parameters()])


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*KINDS, "rgcn", "compiled gcn", "compiled gat"])
def test_a_captured_step_follows_its_edge_index(name):
    make, extra = LAYERS[name.removeprefix("compiled ")]
    (plain, ours), given = pair(make, "cuda"), inputs("cuda", extra)
    model = torch.compile(ours, fullgraph=True, backend="aot_eager") if name.startswith("compiled") else ours
    on_a_side_stream(lambda: results_and_gradients(model, *given))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = results_and_gradients(model, *given)
    assert at.layers(ours)[0].is_accelerated
    for shift in (0, 1, 3, NODES - 4):
        refill(given[1], shift)
        graph.replay()
        torch.testing.assert_close(found, results_and_gradients(plain, *given))


@pytest.mark.gpu
def test_so_does_a_graphed_callable():
    (plain, ours), (x, edges) = models("cuda", kind=nn.GAT), inputs("cuda")
    graphed = torch.cuda.make_graphed_callables(ours, (x.detach().clone().requires_grad_(), edges.clone()))
    for shift in (0, 1, 2, 0):
        assert_alike(plain, graphed, x, (edges + shift) % NODES)
    assert all(each.is_accelerated for each in at.layers(ours))


@pytest.mark.gpu
@pytest.mark.parametrize("late_backward", [False, True])
def test_so_does_reduce_overhead(late_backward):
    (plain, ours), (x, edges) = models("cuda", kind=nn.GAT), inputs("cuda")
    compiled = torch.compile(ours, fullgraph=True, mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for _ in range(3 * late_backward):
        torch.compiler.cudagraph_mark_step_begin()
        compiled(x, edges)
    for shift in (0, 0, 0, 1, 2, 0):
        torch.compiler.cudagraph_mark_step_begin()
        assert_alike(plain, compiled, x, (edges + shift) % NODES if shift else edges)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_dropout_draws_anew_in_each_replay():
    (_, ours), (x, edges) = pair(lambda: nn.GATConv(WIDTH, 4, 2, dropout=0.5), "cuda"), inputs("cuda")
    on_a_side_stream(lambda: ours(x, edges))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ours(x, edges)
    assert len({(graph.replay(), float(result.detach().sum()))[1] for _ in range(4)}) > 2


@pytest.mark.parametrize("change", ["", "hook", "one-off hook", "bias", "wide input"])
def test_a_large_gat_s_terms_follow_its_linear_layer(on_device, monkeypatch, change):
    def make():
        layer = nn.GATConv(WIDTH, 1 if change == "wide input" else 4, 3)
        if change == "hook":
            layer.lin.register_forward_hook(lambda _, __, out: out.tanh())
        if change == "one-off hook":
            layer.lin.register_forward_hook(lambda own, _, out: own._forward_hooks.clear() or out.tanh())
        layer.lin = torch.nn.Linear(WIDTH, 12) if change == "bias" else layer.lin
        return layer

    monkeypatch.setattr("autotune_lib.integrations.pyg.attentions._FEW_FEATURES", 0)
    assert_alike(*pair(make, on_device), *inputs(on_device))


def test_a_large_gat_with_a_frozen_linear_layer_lets_its_input_be_edited(on_device, monkeypatch):
    monkeypatch.setattr("autotune_lib.integrations.pyg.attentions._FEW_FEATURES", 0)
    (x, edges), gradients = inputs(on_device), []
    for layer in pair(lambda: nn.GATConv(WIDTH, WIDTH), on_device):
        layer.lin.requires_grad_(False)
        h = x.clone()
        h += layer(h, edges)
        gradients.append(torch.autograd.grad(h.sin().sum(), [x, layer.att_src]))
    torch.testing.assert_close(*gradients)


@pytest.mark.gpu
def test_a_compiled_gat_on_a_graph_of_real_size():
    plain, ours = pair(lambda: nn.GAT(128, 128, num_layers=2, heads=4, act="tanh"), "cuda", torch.float32)
    x, edges = torch.randn(169_343, 128, device="cuda"), torch.randint(169_343, (2, 1_000_000), device="cuda")
    found, expected = (outcome(each, x, edges) for each in (torch.compile(ours, fullgraph=True), plain))
    for one, other in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert (one - other).norm() <= 1e-3 * other.norm()
