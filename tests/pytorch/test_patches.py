"""A layer runs on our kernels only while the code that they stand in for is the code that we know."""

import functools
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import autotune_lib as at
from autotune_lib import paths
from tests.pytorch.cases import torch
from tests.pytorch.layers import LAYERS, WIDTH, assert_alike, inputs, nn, pair, runs_on_ours, why_not

pytestmark = pytest.mark.filterwarnings("ignore:The usage of", "ignore:at.accelerate can run no")
PYG = Path(nn.__file__).parents[1]


def module(name):
    return importlib.import_module(f"torch_geometric.{name}")


def doubled(function):
    """With the function's own names. Of several results it doubles the last."""

    @functools.wraps(function)
    def wrapper(*given, **named):
        found = function(*given, **named)
        return (*found[:-1], 2 * found[-1]) if isinstance(found, tuple) else 2 * found

    return wrapper


PATCHES = [
    ("gin", nn.GINConv, "message"),
    ("gin", nn.GINConv, "forward"),
    ("sage", nn.SAGEConv, "propagate"),
    ("sage", nn.MessagePassing, "aggregate"),
    ("graph", nn.MessagePassing, "update"),
    ("gine", nn.MessagePassing, "_index_select"),
    ("sage", nn.MeanAggregation, "forward"),
    ("rgcn", nn.Aggregation, "reduce"),
    ("gcn", nn.Aggregation, "__call__"),
    ("sage, max", module("nn.aggr.base"), "scatter"),
    ("gcn", module("nn.conv.gcn_conv"), "gcn_norm"),
    ("sg", module("nn.conv.sg_conv"), "gcn_norm"),
    ("lg", module("nn.conv.gcn_conv"), "scatter"),
    ("gat", module("nn.conv.gat_conv"), "softmax"),
    ("gat", torch.nn.functional, "leaky_relu"),
    ("gatv2", nn.GATv2Conv, "edge_update"),
    ("gatv2", nn.GATv2Conv, "edge_updater"),
    ("transformer", torch.nn.functional, "dropout"),
]


@pytest.mark.parametrize(("name", "owner", "attribute"), PATCHES)
def test_a_patch_between_calls_is_followed_until_it_is_undone(on_device, launches, name, owner, attribute):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    assert_alike(plain, ours, *given)
    launches.clear()
    with mock.patch.object(owner, attribute, doubled(getattr(owner, attribute))):
        assert_alike(plain, ours, *given)
    assert why_not(ours).endswith(f".{attribute} has been replaced") and not launches
    assert_alike(plain, ours, *given)
    assert runs_on_ours(ours) and launches


@pytest.mark.parametrize(("name", "owner", "attribute"), [PATCHES[each] for each in (0, 1, 3, 6, 9, 13)])
def test_so_it_is_in_a_compiled_program(on_device, name, owner, attribute):
    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device)
    compiled = torch.compile(ours, backend="eager")
    assert_alike(plain, compiled, *given)
    with mock.patch.object(owner, attribute, doubled(getattr(owner, attribute))):
        assert_alike(plain, compiled, *given)
    assert why_not(ours).endswith("has been replaced")
    assert_alike(plain, compiled, *given)
    assert runs_on_ours(ours)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_function_whose_code_is_exchanged(on_device, monkeypatch, is_compiled):
    (plain, ours), given = pair(LAYERS["gin"][0], on_device), inputs(on_device)
    call = torch.compile(ours, backend="eager") if is_compiled else ours
    assert_alike(plain, call, *given)
    monkeypatch.setattr(nn.GINConv.message, "__code__", (lambda self, x_j: x_j.relu()).__code__)
    assert_alike(plain, call, *given)


def test_one_of_pyg_s_functions_in_the_place_of_another(on_device, monkeypatch):
    monkeypatch.setattr(nn.MeanAggregation, "forward", nn.MaxAggregation.forward)
    plain, ours = pair(LAYERS["sage"][0], on_device)
    assert_alike(plain, ours, *inputs(on_device))
    assert why_not(ours).startswith("MeanAggregation.forward is not code that we know")


def test_a_forward_with_other_parameters(on_device, monkeypatch):
    (_, ours), (x, edges) = pair(LAYERS["gcn"][0], on_device), inputs(on_device)
    monkeypatch.setattr(nn.GCNConv, "forward", lambda self, edges, *, features: self.propagate(edges, features, None))
    assert ours(edges, features=x)[1].equal(x[0] + x[7])


def test_a_patch_leaves_other_layers_on_our_kernels(on_device, monkeypatch):
    monkeypatch.setattr(nn.GINConv, "message", lambda self, x_j: x_j.relu())
    monkeypatch.setattr(nn.MaxAggregation, "forward", nn.MinAggregation.forward)
    plain, ours = pair(LAYERS["sage"][0], on_device)
    assert_alike(plain, ours, *inputs(on_device))
    assert runs_on_ours(ours)


def test_a_patch_of_the_accelerated_class(on_device, monkeypatch):
    (plain, ours), given = pair(LAYERS["sage"][0], on_device), inputs(on_device)
    monkeypatch.setattr(type(ours), "update", lambda self, inputs: inputs.tanh())
    plain.update = torch.tanh
    assert_alike(plain, ours, *given)


@pytest.mark.parametrize("is_before", [False, True])
@pytest.mark.parametrize("path", ["propagate", "message", "update", "aggr_module.forward", "aggr_module.reduce"])
def test_a_patch_of_the_instance(on_device, path, is_before):
    plain, ours = pair(LAYERS["sage"][0], on_device)
    for layer in (plain, at.restore(ours) if is_before else ours):
        inner, _, name = path.rpartition(".")
        setattr(owner := layer.get_submodule(inner), name, doubled(getattr(owner, name)))
    assert_alike(plain, at.accelerate(ours), *inputs(on_device))
    assert why_not(ours).endswith(f"{name} has been replaced")
    assert_alike(plain, at.restore(ours), *inputs(on_device))


def test_a_patch_of_the_instance_after_compiling(on_device):
    (plain, ours), given = pair(LAYERS["sage"][0], on_device), inputs(on_device)
    compiled = torch.compile(ours, backend="eager")
    assert_alike(plain, compiled, *given)
    plain.update = ours.update = lambda inputs: inputs.tanh()
    assert_alike(plain, compiled, *given)
    for layer in (plain, ours):
        del layer.update
        layer.aggr_module.reduce = doubled(layer.aggr_module.reduce)
    assert_alike(plain, compiled, *given)


def test_a_hook_on_all_modules_sees_the_aggregation(on_device):
    plain, ours = pair(LAYERS["sage"][0], on_device)
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, result: result.tanh()):
        assert_alike(plain, ours, *inputs(on_device))


def test_so_does_one_on_their_backward_passes(on_device):
    def hook(module, gradients, _):
        return (2 * gradients[0], *gradients[1:]) if isinstance(module, nn.Aggregation) else None

    plain, ours = pair(LAYERS["sage"][0], on_device)
    with torch.nn.modules.module.register_module_full_backward_hook(hook):
        assert_alike(plain, ours, *inputs(on_device))


def pyg_functions_run_by(layer, given):
    found = set()
    sys.setprofile(lambda frame, event, _: event == "call" and found.add((frame.f_code, frame.f_globals["__name__"])))
    try:
        layer(*given)
    finally:
        sys.setprofile(None)
    return {code for code, module in found if module.startswith("torch_geometric")}


@pytest.mark.parametrize("name", LAYERS)
def test_every_function_that_our_kernels_skip_is_watched(on_device, name):
    from autotune_lib.integrations.pyg.places import places_of

    (plain, ours), given = pair(LAYERS[name][0], on_device), inputs(on_device, LAYERS[name][1])
    held = [getattr(owner, name, None) for owner, name, _ in places_of(type(ours), type(ours.aggr_module))]
    watched = {getattr(each, "__code__", None) for each in [*held, *(getattr(f, "__wrapped__", None) for f in held)]}
    ours(*given), ours(*given)
    skipped = pyg_functions_run_by(plain, given) - pyg_functions_run_by(ours, given) - watched
    names = {code.co_name for code in skipped if not code.co_name.startswith(("is_", "<"))}  # those only ask
    assert names <= {"use_segment_matmul_heuristic", "get_options", "warn"}


def test_patches_before_the_import_and_another_version_of_pyg(tmp_path):
    """In this copy a GIN's `forward` does something else, and a SAGEConv's file has only a new comment."""
    shutil.copytree(PYG, copy := tmp_path / "torch_geometric")
    gin, sage = (copy / "nn" / "conv" / f"{name}_conv.py" for name in ("gin", "sage"))
    gin.write_text(gin.read_text().replace("(1 + self.eps)", "(2 + self.eps)"))
    sage.write_text("# A comment.\n" + sage.read_text().replace("return x_j", "return (x_j)  # another"))
    program = """
import torch
from torch_geometric import nn
from torch_geometric.nn.conv import gat_conv

softmax, gat_conv.softmax = gat_conv.softmax, lambda scores, *_: scores
import autotune_lib as at

model = at.accelerate(torch.nn.ModuleList([nn.GINConv(torch.nn.Identity()), nn.SAGEConv(1, 1), nn.GATConv(1, 1)]))
print(*[each.why_not for each in at.layers(model)], sep="\\n")
gat_conv.softmax = softmax
print(at.layers(model)[2])"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(paths.ROOT), *sys.path])}
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).splitlines()
    assert said[0].startswith("GINConv.forward is not code that we know (this is PyG 2.")
    assert said[1:] == ["", "gat_conv.softmax has been replaced", "2 (GATConv): our kernels"]


def test_a_steady_call_reads_no_code(on_device, monkeypatch):
    (plain, ours), given = pair(lambda: nn.GCN(WIDTH, 4, 2), on_device), inputs(on_device)
    monkeypatch.setattr("autotune_lib.integrations.pyg.known_code.digest_of", None)
    assert_alike(plain, ours, *given)
    assert runs_on_ours(ours)
