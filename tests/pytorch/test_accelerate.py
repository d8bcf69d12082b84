"""An accelerated model among torch's and PyG's other tools, and the calls that stay on PyG's code."""

import contextlib
import copy
import gzip
import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import autotune_lib as at
from autotune_lib import paths
from tests.pytorch.cases import torch
from tests.pytorch.layers import LAYERS, NODES, WIDTH, assert_alike, inputs, nn, outcome, pair, runs_on_ours, why_not

pytestmark = pytest.mark.filterwarnings("ignore:The usage of", "ignore:at.accelerate can run no")


def gat():
    return nn.GAT(WIDTH, 4, num_layers=2, heads=2)


def test_it_returns_the_very_model_and_may_be_repeated():
    model = gat()
    assert why_not(model) == "it has not been accelerated"
    assert at.accelerate(at.accelerate(model)) is model
    assert list(map(str, at.layers(model))) == [f"convs.{number} (GATConv): our kernels" for number in range(2)]
    with pytest.raises(TypeError, match=r"model is a function: pass a torch\.nn\.Module"):
        at.accelerate(gat)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_accelerated_too(on_device, clone):
    plain, ours = pair(gat, on_device)
    ours(*inputs(on_device))
    assert_alike(plain, cloned := clone(ours), *inputs(on_device))
    assert runs_on_ours(cloned) and not runs_on_ours(clone(plain))


def test_a_pickle_runs_in_another_process(tmp_path):
    plain, ours = pair(gat, "cpu")
    torch.save((ours, given := inputs("cpu"), plain(*given)), tmp_path / "model.pt")
    program = f"""
import torch, autotune_lib as at
model, given, expected = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
torch.testing.assert_close(model(*given), expected)
model.convs[0].explain = False
assert [each.why_not for each in at.layers(model)] == ["its tensors are not on a GPU"] * 2"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=paths.ROOT)


@pytest.fixture
def one_rank(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(on_device, one_rank):
    plain, ours = pair(gat, on_device)
    for model in (plain, torch.nn.parallel.DistributedDataParallel(ours)):
        for _ in range(2):
            model(*inputs(on_device)).sin().sum().backward()
    torch.testing.assert_close(*([each.grad for each in model.parameters()] for model in (ours, plain)))


@pytest.mark.filterwarnings("ignore:FSDP")
@pytest.mark.parametrize(("dtype", "is_ours"), [(torch.float32, True), (torch.float64, False)])
def test_wide_heads_inside_fsdp_whose_layers_have_no_parameters(on_device, one_rank, dtype, is_ours):
    from torch.distributed.fsdp import FullyShardedDataParallel

    (plain, ours), (x, edges) = pair(lambda: nn.GATConv(WIDTH, 257), on_device, dtype), inputs(on_device, dtype=dtype)
    found = FullyShardedDataParallel(ours, device_id=x.device)(x, edges)
    found.sum().backward()
    expected = plain(x, edges)
    torch.testing.assert_close((found, x.grad), (expected, *torch.autograd.grad(expected.sum(), x)))
    assert runs_on_ours(ours) == is_ours


def checkpointed(model, is_reentrant=False):
    return lambda *given: torch.utils.checkpoint.checkpoint(model, *given, use_reentrant=is_reentrant)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("name", [name for name in LAYERS if "," not in name] + ["gcn, cached", "graph, mean"])
def test_a_checkpoint_s_passes_agree_on_a_new_graph(on_device, name, is_reentrant):
    def gradients(model):
        x, *others = inputs(on_device, LAYERS[name][1])
        checkpointed(model, is_reentrant)(x, *others).sin().sum().backward()
        return [each.grad for each in (x, *others, *model.parameters())]

    torch.testing.assert_close(*map(gradients, pair(LAYERS[name][0], on_device)))


@pytest.mark.parametrize("around", ["forward", "backward"])
@pytest.mark.parametrize("observer", ["hook", "counter"])
def test_so_they_do_when_only_one_is_observed(on_device, observer, around):
    from torch.utils.flop_counter import FlopCounterMode

    def gradient(layer):
        def observing(step):
            if step != around:
                return contextlib.nullcontext()
            if observer == "hook":
                return layer.register_message_forward_hook(lambda *_: None)
            return FlopCounterMode(display=False)

        x, edges = inputs(on_device)
        with observing("forward"):
            loss = checkpointed(layer)(x, edges).sin().sum()
        with observing("backward"):
            loss.backward()
        return x.grad

    torch.testing.assert_close(*map(gradient, pair(LAYERS["sage"][0], on_device)))


def test_each_call_of_a_checkpointed_layer_keeps_its_own_route(on_device):
    def gradient(layer):
        x, edges = inputs(on_device)
        with layer.register_message_forward_hook(lambda *_: None):
            hooked = checkpointed(layer)(x, edges)
        (hooked * checkpointed(layer)(x, edges)).sum().backward()
        with layer.register_message_forward_hook(lambda _, __, messages: 3 * messages):
            checkpointed(checkpointed(layer), is_reentrant=True)(x, edges).sin().sum().backward()
            checkpointed(checkpointed(layer))(x, edges).sin().sum().backward()
        return x.grad

    torch.testing.assert_close(*map(gradient, pair(LAYERS["sage"][0], on_device)))


def test_a_checkpoint_compiles_as_one_graph(on_device, launches):
    (plain, ours), given = pair(gat, on_device), inputs(on_device)
    compiled = torch.compile(checkpointed(ours), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(each(*given).sum(), given[0]) for each in (compiled, plain)))
    assert launches and runs_on_ours(ours)


def test_layers_that_version_0_2_0_pickled_run_on_our_kernels(on_device):
    """One of each class. A GCN has a cache, a SAGEConv has been explained, and a GAT has returned its weights."""
    stored = gzip.decompress((paths.ROOT / "tests" / "released" / "accelerated_layers.pt.gz").read_bytes())
    layers, calls, results = torch.load(io.BytesIO(stored), on_device, weights_only=False)
    for _ in range(2):
        torch.testing.assert_close([layer(*given) for layer, given in zip(layers, calls, strict=True)], results)
    assert len(at.layers(layers)) == 12 and runs_on_ours(layers)
    at.restore(layers)
    torch.testing.assert_close([layer(*given) for layer, given in zip(layers, calls, strict=True)], results)


class Doubled(nn.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


def hooked(register):
    layer = nn.GATConv(WIDTH, 4)
    getattr(layer, register)(lambda _, __, result: 2 * result)
    return layer


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubled(WIDTH, 4), "the graph is small"),
        (lambda: nn.ChebConv(WIDTH, 4, 2), "the graph is small"),
        (lambda: nn.SAGEConv(WIDTH, 4, ["mean", "max"]), "MultiAggregation"),
        (lambda: nn.GATConv(WIDTH, 4, aggr="mean"), "MeanAggregation"),
        (lambda: nn.GCNConv(WIDTH, 4, flow="target_to_source"), "flow"),
        (lambda: nn.GCNConv(WIDTH, 4, decomposed_layers=2), "decomposed_layers"),
        (lambda: nn.TransformerConv(WIDTH, 300), "too wide"),
        (lambda: hooked("register_message_forward_hook"), "hooks"),
        (lambda: hooked("register_edge_update_forward_hook"), "hooks"),
        (lambda: hooked("register_propagate_forward_hook"), "hooks"),
    ],
)
def test_layers_that_stay_on_pyg_s_code(on_device, launches, make, reason):
    plain, ours = pair(make, on_device)
    assert_alike(plain, ours, *inputs(on_device))
    assert reason in why_not(ours) and not launches


@pytest.mark.parametrize("kind", [nn.GATConv, nn.GATv2Conv, nn.TransformerConv])
def test_attention_weights_come_from_pyg_s_code(on_device, kind):
    (plain, ours), given = pair(lambda: kind(WIDTH, 4, 2), on_device), inputs(on_device)
    torch.testing.assert_close(*(each(*given, return_attention_weights=True) for each in (ours, plain)))
    assert why_not(ours) == "the attention weights are returned"
    ours(*given)
    assert runs_on_ours(ours)


def test_other_inputs_go_to_pyg_s_code():
    (plain, ours), (x, edges) = pair(lambda: nn.GCNConv(WIDTH, 4), "cpu"), inputs("cpu")
    adjacency = torch.sparse_coo_tensor(
        edges, x.new_ones(edges.shape[1]), (NODES, NODES), check_invariants=True
    ).coalesce()
    for given, reason in [((x, adjacency), "edge_index is not"), ((x.expand(2, -1, -1), edges), "x is not")]:
        torch.testing.assert_close(ours(*given), plain(*given))
        assert why_not(ours).startswith(reason)
    with pytest.raises(ValueError, match="expected size 3"):
        at.accelerate(nn.SAGEConv(WIDTH, 4).double())(x, edges, (3, 3))


def test_transforms_and_tracers_go_to_pyg_s_code(on_device):
    (plain, ours), (x, edges) = pair(lambda: nn.SAGEConv(WIDTH, 4), on_device), inputs(on_device)
    x = x.detach()
    torch.testing.assert_close(*(torch.func.jacfwd(each)(x, edges) for each in (ours, plain)))
    for traced in (torch.jit.trace(ours, (x, edges)), torch.export.export(ours, (x, edges)).module()):
        torch.testing.assert_close(traced(x, edges.flip(0)), plain(x, edges.flip(0)))


@pytest.mark.parametrize("was_explained", [False, True])
def test_an_explainer_sees_the_messages_and_leaves_it_accelerated(on_device, was_explained):
    from torch_geometric.explain import Explainer, GNNExplainer

    def mask(model):
        torch.manual_seed(0)
        settings = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        return Explainer(model, GNNExplainer(epochs=3), "model", settings, edge_mask_type="object")(x, edges).edge_mask

    (plain, ours), (x, edges) = (
        pair(lambda: nn.GCN(WIDTH, 4, 2), on_device, torch.float32),
        inputs(on_device, dtype=torch.float32),
    )
    x = x.detach()
    expected = mask(plain)
    ours = at.accelerate(plain) if was_explained else ours
    torch.testing.assert_close(mask(ours), expected)
    assert_alike(plain, ours, x, edges)
    assert runs_on_ours(ours)


def test_a_recorded_step_is_tuned_and_its_records_are_used(on_device, request, monkeypatch):
    from autotune_lib.campaign.config import load_campaign
    from autotune_lib.campaign.jobs import JobResult, jobs_of
    from autotune_lib.campaign.run_job import run_job
    from autotune_lib.database import store
    from autotune_lib.runtime import chooser
    from tests.emulation.install import install_tuner

    if on_device == "cpu":
        install_tuner(request.getfixturevalue("emulated"), monkeypatch.setattr)
    plain, ours = pair(lambda: nn.GATConv(WIDTH, 4, 2), on_device)
    with at.options(record="calls"):
        outcome(ours, *inputs(on_device))
    fields = {"matrices": "calls", "energy": "none", "strategy": "hierarchical", "max_evaluations": 2}
    for job in jobs_of(load_campaign(None, fields)):
        run_job(job, output := Path(job.matrix.name) / "result")
        store.merge_into(Path("tuned.sqlite"), JobResult.read(output).records)
    chosen, choose = [], chooser.choose
    monkeypatch.setattr(chooser, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    with at.options(database="tuned.sqlite", mode="estimate"):
        assert_alike(plain, ours, *inputs(on_device))
    assert [(each.candidate.kernel, each.basis.value) for each, _ in chosen] == [
        (name, "record") for name in ("attend", "attend_backward_rows", "attend_backward_columns")
    ]
