"""An accelerated model analyses each graph once, never takes one for another, and keeps none for too long."""

import gc
import weakref

import pytest

from autotune_lib.gpu.driver import GpuError
from tests.conftest import HAS_GPU
from tests.pytorch.cases import torch
from tests.pytorch.layers import WIDTH, assert_alike, inputs, nn, outcome, pair


@pytest.fixture(autouse=True)
def _no_glances(request, monkeypatch):
    if "small_graph" not in request.node.name:
        monkeypatch.setattr("autotune_lib.integrations.pyg.glances.MOST_NUMBERS", 0)


@pytest.fixture
def made(monkeypatch):
    """A weak reference to each matrix that has been made."""
    from autotune_lib.integrations.pyg import graphs

    found, make = [], graphs._matrix

    def noting(*arguments):
        found.append(weakref.ref((matrix := make(*arguments))._stored))
        return matrix

    monkeypatch.setattr(graphs, "_matrix", noting)
    return found


def alive(made):
    return sum(each() is not None for each in made)


def models(place, is_compiled=False, kind=nn.GCN):
    plain, ours = pair(lambda: kind(WIDTH, 4, num_layers=3), place)
    return plain, torch.compile(ours, fullgraph=True, backend="aot_eager") if is_compiled else ours


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("kind", [nn.GCN, nn.GAT])
def test_one_matrix_serves_all_layers_and_steps(on_device, made, kind, is_compiled):
    (plain, ours), (x, edges) = models(on_device, is_compiled, kind), inputs(on_device)
    for _ in range(3):
        assert_alike(plain, ours, x, edges[:, :])
    assert len(made) == 1


@pytest.mark.parametrize("is_compiled", [False, True])
def test_later_steps_never_compare_contents(on_device, monkeypatch, is_compiled):
    """That would wait for the GPU."""
    (_, ours), given = models(on_device, is_compiled), inputs(on_device)
    ours(*given).sum().backward()
    monkeypatch.setattr("autotune_lib.integrations.pyg.edge_checksum.EdgeChecksum._recorded", None)
    if HAS_GPU:
        torch.cuda.set_sync_debug_mode("error")
    try:
        ours(*given).sum().backward()
    finally:
        if HAS_GPU:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_edit_in_place_makes_a_new_graph(on_device, is_compiled):
    (plain, ours), (x, edges) = models(on_device, is_compiled), inputs(on_device)
    for edit in (lambda: None, lambda: edges[0, :3].fill_(8), lambda: edges.copy_(edges.flip(0))):
        edit()
        assert_alike(plain, ours, x, edges)


def test_so_does_one_in_inference_mode(on_device, made):
    plain, ours = models(on_device)
    with torch.inference_mode():
        x, edges = inputs(on_device)
        for node in (8, 8, 7):
            edges[0, 0] = node
            torch.testing.assert_close(ours(x, edges), plain(x, edges))
    assert len(made) == 2


def test_one_compiled_program_serves_every_copy_of_a_model(on_device):
    from torch._dynamo.testing import CompileCounter

    backend = CompileCounter()
    for _ in range(3):
        plain, ours = models(on_device, kind=nn.GAT)
        assert_alike(plain, torch.compile(ours, fullgraph=True, backend=backend), *inputs(on_device))
    assert backend.frame_count == 1


def test_a_compiled_layer_with_types_analyses_its_graph_once(on_device, made):
    (plain, ours), given = pair(lambda: nn.RGCNConv(WIDTH, 4, 3), on_device), inputs(on_device, "types")
    assert_alike(plain, torch.compile(ours, fullgraph=True, backend="aot_eager"), *given)
    assert len(made) == 1


def test_an_edit_of_the_types_makes_a_new_graph(on_device):
    (plain, ours), given = pair(lambda: nn.RGCNConv(WIDTH, 4, 3), on_device), inputs(on_device, "types")
    for edit in (lambda: None, lambda: given[2][:5].zero_(), lambda: given.append(given.pop().flip(0))):
        edit()
        assert_alike(plain, ours, *given)


@pytest.mark.skipif(HAS_GPU, reason="it would end the process's use of the GPU")
def test_an_edit_that_torch_does_not_count_stops_the_program(on_device):
    (_, ours), (x, edges) = models(on_device), inputs(on_device)
    ours(x, edges)
    edges.data[0, :2] = edges[0, :2].flip(0)
    with pytest.raises(GpuError, match="device-side assert"):
        ours(x, edges)


def test_an_address_that_is_used_again_is_a_new_graph(on_device):
    (plain, ours), (x, edges) = models(on_device), inputs(on_device)
    for shift in range(6):
        assert_alike(plain, ours, x, (edges + shift) % 9)


def test_edges_that_a_compiled_program_makes_may_share_their_memory(on_device, monkeypatch):
    from autotune_lib.integrations.pyg import graphs

    (plain, ours), (x, edges) = pair(lambda: nn.SAGEConv(WIDTH, WIDTH), on_device), inputs(on_device)
    counted, graph_of = [], graphs.graph_of
    monkeypatch.setattr(graphs, "graph_of", lambda *given: counted.append(given[5]) or graph_of(*given))

    def chain(layer):
        return layer(layer(layer(x, edges), (edges + 1) % 9), (edges + 2) % 9)

    with torch.no_grad():
        torch.testing.assert_close(torch.compile(chain, fullgraph=True)(ours), chain(plain))
    assert sorted(counted) == [False, False, True]


@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GAT])
def test_batches_hold_nothing_after_their_step(on_device, made, kind):
    (_, ours), (x, edges) = models(on_device, kind=kind), inputs(on_device)
    batches = [edges.roll(shift, 1) for shift in range(5)]
    gc.disable()
    try:
        for number in range(len(batches)):
            ours(x, batches[number]).sum().backward()
            assert alive(made) == 1
        batches.clear()
        assert (len(made), alive(made)) == (5, 0)
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GCN])
def test_a_small_graph_s_sums_are_analysed_only_when_it_comes_again(on_device, made, kind):
    (_, ours), (x, edges) = models(on_device, kind=kind), inputs(on_device)
    for _ in range(3):
        ours(x, edges.clone())
    counts = [(ours(x, edges), len(made))[1] for _ in range(3)]
    assert counts == [0, 1, 1]


def test_graphs_that_take_turns_are_kept(on_device, made):
    (_, ours), (x, edges) = models(on_device), inputs(on_device)
    graphs = [edges, edges.flip(0)]
    for turn in range(12):
        ours(x, graphs[turn % 2])
    assert (len(made), alive(made)) == (4, 2)


@pytest.mark.gpu
def test_a_captured_step_follows_its_edge_index():
    (plain, ours), (x, edges) = models("cuda", kind=nn.GraphSAGE), inputs("cuda")
    with torch.no_grad():
        ours(x, edges), plain(x, edges)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = ours(x, edges)
        edges.copy_(edges.flip(0))
        graph.replay()
        torch.testing.assert_close(result, plain(x, edges))


@pytest.mark.gpu
def test_so_does_reduce_overhead():
    (plain, ours), (x, edges) = models("cuda", kind=nn.GAT), inputs("cuda")
    compiled = torch.compile(ours, fullgraph=True, mode="reduce-overhead")
    for shift in (0, 0, 0, 1, 2, 0):
        assert_alike(plain, compiled, x, (edges + shift) % 9)


@pytest.mark.gpu
def test_a_compiled_gat_on_a_graph_of_real_size():
    plain, ours = pair(lambda: nn.GAT(128, 128, num_layers=2, heads=4, act="tanh"), "cuda", torch.float32)
    x, edges = torch.randn(169_343, 128, device="cuda"), torch.randint(169_343, (2, 1_000_000), device="cuda")
    found, expected = (outcome(each, x, edges) for each in (torch.compile(ours, fullgraph=True), plain))
    for one, other in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert (one - other).norm() <= 1e-3 * other.norm()
