"""Whole models, beside PyTorch Geometric's."""

import runpy

import pytest

from autotune_lib import paths
from tests.conftest import HAS_GPU
from tests.pytorch.cases import torch

PLACE = "cuda" if HAS_GPU else "cpu"


@pytest.mark.parametrize("example", ["gcn", "graph_transformer"])
def test_the_examples_match_pytorch_geometric(example, capsys):
    pytest.importorskip("torch_geometric")
    runpy.run_path(str(paths.ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert "match PyTorch Geometric" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["gcn", "sage", "transformer"])
def test_the_applications_study_trains_alike_on_both_sides(kind):
    pytest.importorskip("torch_geometric")
    from benchmarks.apps import minibatches, training

    keys = torch.randperm(1600, generator=torch.Generator().manual_seed(0))[:200].sort().values.to(PLACE)
    edge_index = torch.stack([keys % 40, keys // 40])
    lines = [*training.measure(kind, edge_index, 40), *minibatches.measure(kind, edge_index, 40, count=5)]
    assert [(line["app"], line["peer"][:4]) for line in lines] == [(kind, "pyg_"), (f"minibatch_{kind}", "pyg_")]
    for batch in minibatches.sampled(edge_index, 40, 2):
        sources, targets = batch.nodes[batch.edge_index]
        assert torch.isin(40 * targets + sources, keys).all()
