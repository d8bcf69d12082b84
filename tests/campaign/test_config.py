"""Campaign files, and the jobs that they stand for."""

import dataclasses
from pathlib import Path

import pytest

from autotune_lib.campaign.config import load_campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import jobs_of
from autotune_lib.gpu import driver
from tests.emulation.device import GPU

STENCIL = "matrices:\n  - {generate: stencil, points: 5, side: 4}\n"


def campaign(text, name="campaign.yaml", **overrides):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return load_campaign(Path(name), overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STENCIL + "dtype: float32", "dtype: unknown field"),
        (STENCIL + "dtypes: [float16]", "spmv runs only in float32 and float64"),
        (STENCIL + "dtypes: [half]", r"dtypes\.0: Input should be 'float32'"),
        (STENCIL + "operations: {op: spmm, width: 3}", r"operations\.0\.width: unknown field"),
        (STENCIL + "strategy: diff_evo", "strategy: Input should be 'brute_force'"),
        (STENCIL + "operations: spvm", "'spvm' is not an operation"),
        (STENCIL + "max_evaluations: 0", "max_evaluations"),
        (STENCIL.replace("side", "size"), "size: unknown field"),
        (STENCIL.replace("stencil", "stencl"), "'stencl'"),
        (STENCIL.replace("4", "4000000"), "more than"),
        (STENCIL + "#" * 2_000_000, "larger than the limit"),
        ("energy: none", "matrices: name at least one"),
        ("", "must hold fields"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_mistake_names_the_file_and_the_field(text, message):
    with pytest.raises(ValueError, match=rf"campaign\.yaml.*{message}"):
        campaign(text)


def test_windows_line_ends_and_a_byte_order_mark_change_nothing():
    assert campaign("\ufeff" + STENCIL.replace("\n", "\r\n")) == campaign(STENCIL)


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    text = "matrices: [a.mtx]\nresults: out"
    from_file, overridden = campaign(text, "sub/c.yaml"), campaign(text, "sub/c.yaml", matrices="b.mtx")
    assert (from_file.matrices, from_file.results) == ([tmp_path / "sub/a.mtx"], tmp_path / "sub/out")
    assert overridden.matrices == [tmp_path / "b.mtx"]


def test_folders_are_searched_and_equal_names_kept_apart(tmp_path):
    for name in ("m/a.mtx", "m/deep/a.mtx.gz", "m/b.MTX", "m/notes.txt", "m/._b.mtx"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    names = [each.name for each in inputs_of(campaign("matrices: [m, m/b.MTX]"))]
    assert names == [str(tmp_path / "m/a.mtx"), "b", str(tmp_path / "m/deep/a.mtx.gz")]


def test_a_job_for_each_matrix_and_gpu_model(monkeypatch):
    gpus = [dataclasses.replace(GPU, model=model) for model in ("NVIDIA H100", "NVIDIA H100", "NVIDIA A100")]
    monkeypatch.setattr(driver, "visible_gpus", lambda: gpus)
    two = STENCIL + "  - {generate: uniform, nodes: 9, edges: 9}\n"
    assert len({job.output() for job in jobs_of(campaign(two))}) == 4
    assert {job.gpu for job in jobs_of(campaign(two + "gpus: a100"))} == {"NVIDIA A100"}
    with pytest.raises(ValueError, match="no visible GPU has `B200`"):
        jobs_of(campaign(two + "gpus: B200"))
