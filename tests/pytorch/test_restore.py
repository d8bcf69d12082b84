"""What `at.layers` says has run, and `at.restore`."""

import inspect
import io
import pickle
import warnings

import pytest

import autotune_lib as at
from tests.pytorch.cases import torch
from tests.pytorch.layers import LAYERS, WIDTH, assert_alike, inputs, nn, pair, runs_on_ours, why_not

pytestmark = pytest.mark.filterwarnings("ignore:The usage of", "ignore:.*deprecated", "ignore:.*not supported in Py")


def test_each_compiled_call_says_what_ran_without_compiling_again(on_device):
    from torch._dynamo.testing import CompileCounter

    backend, (x, edges) = CompileCounter(), inputs(on_device)
    for _, ours in (pair(LAYERS["sage"][0], on_device) for _ in range(2)):
        compiled = torch.compile(ours, fullgraph=True, backend=backend)
        for _ in range(2):
            compiled(x.expand(2, -1, -1), edges)
            assert why_not(ours).startswith("x is not a dense matrix")
            compiled(x, edges)
            assert runs_on_ours(ours)
    assert backend.frame_count == 2


def test_a_dozen_classes_compile_one_by_one(on_device):
    for name in (name for name in LAYERS if "," not in name):
        _, ours = pair(LAYERS[name][0], on_device)
        torch.compile(ours, fullgraph=True, backend="eager")(*inputs(on_device, LAYERS[name][1]))
        assert runs_on_ours(ours)


@pytest.mark.parametrize("name", ["sage", "gin", "gine", "graph, mean"])
def test_a_small_new_graph_s_first_sum_runs_pyg_s_code(on_device, launches, name):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    assert_alike(plain, ours, *given)
    assert why_not(ours).startswith("the graph is small and new") and not launches
    assert_alike(plain, ours, *given)
    assert runs_on_ours(ours) and launches


@pytest.mark.parametrize("name", ["gcn", "sage, max", "gat"])
def test_other_work_on_a_small_new_graph_runs_on_our_kernels(on_device, launches, name):
    (_, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    ours(*given)
    assert runs_on_ours(ours) and len(launches) == 1


def test_so_does_a_checkpoint_s_sum_on_a_small_new_graph(on_device):
    (plain, ours), given = pair(LAYERS["sage"][0], on_device), inputs(on_device)
    torch.utils.checkpoint.checkpoint(ours, *given, use_reentrant=False).sum().backward()
    torch.testing.assert_close(given[0].grad, torch.autograd.grad(plain(*given).sum(), given[0])[0])
    assert runs_on_ours(ours)


def test_a_direct_call_of_propagate_runs_pyg_s_code(on_device):
    (plain, ours), (x, edges) = pair(LAYERS["gin"][0], on_device), inputs(on_device)
    torch.testing.assert_close(*(each.propagate(edges, x=(x, x)) for each in (ours, plain)))
    assert why_not(ours) == "its propagate was called directly"
    assert_alike(plain, ours, x, edges)
    assert runs_on_ours(ours)


def test_cached_features_run_nothing(on_device):
    (_, ours), given = pair(lambda: nn.SGConv(WIDTH, 4, cached=True), on_device), inputs(on_device)
    assert [(ours(*given), runs_on_ours(ours))[1] for _ in range(2)] == [True, False]


@pytest.mark.parametrize("is_before", [False, True])
def test_a_wrapper_around_forward_reaches_the_one_that_it_was_given(on_device, launches, is_before):
    (plain, ours), given = pair(LAYERS["gat"][0], on_device), inputs(on_device)
    ours.forward = torch.enable_grad()((at.restore(ours) if is_before else ours).forward)
    assert_alike(plain, at.accelerate(ours), *given)
    assert (why_not(ours), bool(launches)) == (("its forward has been replaced", False) if is_before else ("", True))
    launches.clear()
    assert_alike(plain, at.restore(ours), *given)
    assert not launches


def test_a_model_with_no_message_passing_layer_gives_a_warning():
    with pytest.warns(UserWarning, match="can run no layer of this model .* no message-passing layer") as caught:
        at.accelerate(torch.nn.Linear(1, 1))
    assert caught[-1].filename == __file__


def test_any_message_passing_layer_is_enough():
    with warnings.catch_warnings(action="error"):
        assert runs_on_ours(at.accelerate(nn.ChebConv(1, 1, 1)))


@pytest.mark.parametrize("name", [name for name in LAYERS if "," not in name])
def test_a_restored_layer_is_pyg_s(on_device, launches, name):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    assert inspect.signature(ours.forward) == inspect.signature(plain.forward)
    ours.explain = True
    ours.explain = False
    assert_alike(plain, ours, *given)
    launches.clear()
    assert at.restore(at.restore(ours)) is ours and type(ours) is type(plain)
    assert_alike(plain, ours, *given)
    assert vars(ours).keys() <= vars(plain).keys() and b"autotune" not in pickle.dumps(ours) and not launches
    assert_alike(plain, at.accelerate(ours), *given)
    assert runs_on_ours(ours)


def test_so_is_one_whose_class_a_parametrization_has_extended(on_device):
    (plain, ours), given = pair(LAYERS["gat"][0], on_device), inputs(on_device)
    for layer in (plain, ours):
        torch.nn.utils.parametrize.register_parametrization(layer, "att_src", torch.nn.Tanh())
    assert_alike(plain, ours, *given)
    assert runs_on_ours(ours)
    assert_alike(plain, at.restore(ours), *given)
    assert type(ours).__bases__ == (nn.GATConv,)


def test_restore_takes_any_module():
    assert at.restore(model := torch.nn.Linear(1, 1)) is model
    with pytest.raises(TypeError, match=r"pass a torch\.nn\.Module"):
        at.restore(None)


def test_torchscript_asks_for_a_restored_model(on_device):
    (plain, ours), given = pair(lambda: nn.GCN(WIDTH, 4, 2), on_device), inputs(on_device)
    with pytest.raises(RuntimeError, match=r"accelerated GCNConv: call at\.restore\(model\) first"):
        torch.jit.script(ours)
    torch.testing.assert_close(torch.jit.script(at.restore(ours))(*given), plain(*given))


def packaged(model, *outside):
    with torch.package.PackageExporter(file := io.BytesIO()) as exporter:
        exporter.extern(["torch_geometric.**", *outside])
        exporter.save_pickle("model", "model.pkl", model)
    return torch.package.PackageImporter(io.BytesIO(file.getvalue())).load_pickle("model", "model.pkl")


def test_so_does_torch_package_unless_the_library_stays_outside(on_device):
    (plain, ours), given = pair(lambda: nn.GCN(WIDTH, 4, 2), on_device), inputs(on_device)
    ours.convs[0].explain = False
    with pytest.raises(RuntimeError, match=r"accelerated GCNConv: call at\.restore\(model\) first"):
        packaged(ours)
    assert_alike(plain, loaded := packaged(ours, "autotune_lib.**"), *given)
    assert runs_on_ours(loaded)
    assert_alike(plain, packaged(at.restore(ours)), *given)
