"""Which cards a campaign's name for a model means, and how jobs share them."""

import dataclasses

import pytest

from autotune_lib.campaign.gpus import free_gpu, is_model
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.gpu import driver
from tests.emulation.device import GPU

MODELS = [
    *("NVIDIA A10", "NVIDIA A10G", "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "NVIDIA RTX A1000"),
    *("NVIDIA L4", "NVIDIA L40", "NVIDIA L40S", "NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA GH200 480GB"),
    *("NVIDIA GeForce RTX 3090", "NVIDIA GeForce RTX 3090 Ti", "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 4090 D"),
]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("A10", ["NVIDIA A10"]),
        ("l4", ["NVIDIA L4"]),
        ("L40", ["NVIDIA L40"]),
        ("H200", ["NVIDIA H200"]),
        ("a100_80gb", ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"]),
        ("A100 PCIe", ["NVIDIA A100 80GB PCIe"]),
        ("3090", ["NVIDIA GeForce RTX 3090"]),
        ("rtx3090ti", ["NVIDIA GeForce RTX 3090 Ti"]),
        ("RTX 4090", ["NVIDIA GeForce RTX 4090"]),
        ("H10", []),
    ],
)
def test_a_model_matches_by_whole_words(wanted, found):
    assert [model for model in MODELS if is_model(wanted, model)] == found


def test_a_campaign_for_an_absent_model_is_refused(monkeypatch):
    monkeypatch.setattr(driver, "visible_gpus", lambda: [dataclasses.replace(GPU, model="NVIDIA L40S")])
    with pytest.raises(ValueError, match=r"no visible GPU has `L4`.*found: NVIDIA L40S"):
        Workflow({"matrices": {"generate": "stencil", "points": 5, "side": 4}, "gpus": "L4"})


@pytest.mark.parametrize("has_cache", [True, False])
def test_two_jobs_get_two_cards(tmp_path, has_cache):
    if not has_cache:
        (tmp_path / "cache").touch()
    gpus = [dataclasses.replace(GPU, index=index, uuid=f"GPU-{index}") for index in range(2)]
    with free_gpu(gpus) as first, free_gpu(gpus) as second:
        assert [first, second] == gpus
    with free_gpu(gpus) as again:
        assert again == first
