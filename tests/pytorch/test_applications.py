"""The examples, and the studies of whole models."""

import runpy

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib import paths
from benchmarks.tables import all_of
from tests.conftest import HAS_GPU
from tests.pytorch.cases import torch

PLACE = "cuda" if HAS_GPU else "cpu"


@pytest.mark.parametrize("example", ["gcn", "graph_transformer"])
def test_the_examples_learn_on_our_kernels(on_device, example):
    pytest.importorskip("torch_geometric")
    names = runpy.run_path(str(paths.ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert names["accuracy"] > 0.9 and [each.is_accelerated for each in at.layers(names["model"])] == [True, True]


def test_the_mini_batch_example_learns_and_is_replayed(on_device):
    pytest.importorskip("torch_geometric")
    names = runpy.run_path(str(paths.ROOT / "examples" / "mini_batches.py"), run_name="__main__")
    assert names["accuracy"] > 0.9 and not names["step"].why_not


@pytest.fixture
def graph(tmp_path):
    pytest.importorskip("torch_geometric")
    from benchmarks.training.workers import SavedGraph

    keys = torch.randperm(1600, generator=torch.Generator().manual_seed(0))[:200].sort().values
    np.save(tmp_path / "edges.npy", torch.stack([keys % 40, keys // 40]).numpy())
    return SavedGraph("graph", 40, 200, tmp_path / "edges.npy", str(paths.PUBLISHED / paths.DATABASE_NAME), PLACE)


@pytest.mark.parametrize(("model", "fan_outs"), [("sage", (2, 1)), ("gin", ())])
def test_the_mini_batch_study_trains_alike_on_both_sides(on_device, graph, monkeypatch, model, fan_outs):
    from benchmarks.training import batches, sampling

    for module in (batches, sampling):
        monkeypatch.setattr(module, "SEEDS", 5), monkeypatch.setattr(module, "GRAPHS", 3)
    kind = batches.Kind(batches.Recipe(model, 1, 8), fan_outs, 9)
    runs = {way: batches.train(graph, kind, way, 9) for way in ("peer", "eager", "graphed")}
    lines = list(batches.compared(kind, runs | {"padded_peer": runs["peer"]}))
    assert [(line["mode"], line["replays"] > 2) for line in lines] == [("eager", False), ("graphed", True)]
    assert all_of("batches", lines).count("x |") == 2
    keys = 40 * graph.edge_index()[1] + graph.edge_index()[0]
    for batch in sampling.sampled(graph.edge_index(), 40, 2, (3, 2)):
        sources, targets = batch.n_id[batch.edge_index]
        assert torch.isin(40 * targets + sources, keys).all()


def test_the_steps_study_trains_alike_on_both_sides(on_device, graph, monkeypatch):
    from benchmarks.training import steps, steps_worker

    monkeypatch.setattr(steps_worker, "_MOST_SETTLING_STEPS", 1)
    ways = [(True, "eager"), (True, "captured_eager"), (False, "eager"), (False, "sparse_tensor")]
    outcomes = {way: steps_worker.train(steps_worker.Task(graph, "sage", *way), "") for way in ways}
    (line,) = steps.compared(outcomes, is_large=True)
    assert line["time_ms"] == round(min(outcomes[way].time_ms for way in ways[:2]), 3)


def test_the_messages_study_trains_alike_on_both_sides(on_device, graph, monkeypatch):
    from benchmarks.training import steps, steps_worker

    monkeypatch.setattr(steps_worker, "_MOST_SETTLING_STEPS", 1)
    ways = [(True, "eager"), (True, "captured_eager"), (False, "eager")]
    outcomes = {way: steps_worker.train(steps_worker.Task(graph, "GatedGCN", *way), "") for way in ways}
    lines = list(steps.compared(outcomes | {(False, "captured"): outcomes[False, "eager"]}, is_large=False))
    assert [line["mode"] for line in lines] == ["eager", "captured"]


def test_the_steps_study_races_each_mode_by_itself():
    pytest.importorskip("torch_geometric")
    from benchmarks.training.steps import MODES, compared
    from benchmarks.training.steps_worker import Run

    outcomes = {(True, mode): Run(4 - place, 50, 1) for place, mode in enumerate(MODES)}
    outcomes |= {(False, mode): "fails" for mode in MODES} | {(False, "eager"): Run(9, 70, 1)}
    outcomes |= {(False, "captured_eager"): Run(8, 70, 1, 0.5)}
    lines = [line | {"model": "gat", "graph": "graph", "nnz": 1} for line in compared(outcomes, is_large=False)]
    assert [(line["time_ms"], line["peer_ms"]) for line in lines] == [(4, 9), (3, None), (2, None), (1, 8)]
    assert "| captured | 1 | 8.00x | 8.00x |" in all_of("steps", lines)
    with pytest.raises(ValueError, match="losses differ"):
        list(compared(outcomes | {(True, "eager"): Run(2, 60, 1.01)}, is_large=False))
