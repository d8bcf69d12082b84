"""The examples, and the studies of whole models."""

import runpy

import pytest

import autotune_lib as at
from autotune_lib import paths
from tests.conftest import HAS_GPU
from tests.pytorch.cases import torch

PLACE = "cuda" if HAS_GPU else "cpu"


@pytest.mark.parametrize("example", ["gcn", "graph_transformer"])
def test_the_examples_learn_on_our_kernels(on_device, example):
    pytest.importorskip("torch_geometric")
    names = runpy.run_path(str(paths.ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert names["accuracy"] > 0.9 and [each.is_accelerated for each in at.layers(names["model"])] == [True, True]


@pytest.mark.parametrize("app", ["minibatch_sage", "small_graphs_gat"])
def test_the_mini_batch_study_trains_alike_on_both_sides(app):
    pytest.importorskip("torch_geometric")
    from benchmarks.apps import minibatches

    keys = torch.randperm(1600, generator=torch.Generator().manual_seed(0))[:200].sort().values.to(PLACE)
    edge_index = torch.stack([keys % 40, keys // 40])
    assert [(line["app"], line["peer"][:4]) for line in minibatches.measure(app, edge_index, 40, 2)] == [(app, "pyg_")]
    for batch in minibatches.sampled(edge_index, 40, 2):
        sources, targets = batch.nodes[batch.edge_index]
        assert torch.isin(40 * targets + sources, keys).all()


def test_the_training_study_races_the_fastest_mode_of_each_side():
    pytest.importorskip("torch_geometric")
    from benchmarks.training import _compared
    from benchmarks.training_worker import Run

    outcomes = {
        "ours_compiled": Run(3, 50, 1, (0, 1)),
        "ours": Run(2, 60, 1, (1, 2)),
        "edge_index_compiled": "out of memory",
    }
    outcomes |= {"sparse_tensor": Run(9, 70, 1.005, (2, 3)), "edge_index": Run(8, 900, 1, (3, 4))}
    line = _compared(outcomes, lambda start, end: 100 * end)
    assert [line[name] for name in ("mode", "time_ms", "peak_mb", "energy_j")] == ["ours", 2, 60, 0.4]
    assert [line[name] for name in ("peer", "peer_ms", "peer_peak_mb", "peer_energy_j")] == [
        "pyg_edge_index",
        8,
        900,
        3.2,
    ]
    with pytest.raises(ValueError, match="losses differ"):
        _compared(outcomes | {"ours": Run(2, 60, 1.01, (1, 2))}, max)
