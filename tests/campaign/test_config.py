"""Campaign files, and the jobs that they stand for."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign.config import load_campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.jobs import jobs_of
from autotune_lib.campaign.work import Work
from autotune_lib.gpu import driver
from tests.emulation.device import GPU
from tests.matrices import csr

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
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "past the limit"),
        ("matrices: &loop [*loop]", "past the limit"),
        ("matrices: " + "[" * 5000, "past the limit"),
        (STENCIL + "slurm: {minutes: 2:00}", "may be hours or minutes"),
        ("matrices: {file: a.csv, columns: [u]}", "columns"),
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


def test_of_a_folders_text_files_only_edge_lists_count():
    Path("m").mkdir()
    for name, text in {"a.csv": "u,v\n0,1\n", "b.txt": "# c\n3\t4\n", "LIST.tsv": "name\trows\na\t2\n"}.items():
        Path("m", name).write_text(text)
    assert [each.name for each in inputs_of(campaign("matrices: m"))] == ["a", "b"]


def test_a_table_is_read_by_its_columns_and_only_once():
    Path("m").mkdir()
    Path("m/a.csv").write_text("n,a,b,cost\n7,0,1,2.5\n")
    (table,) = inputs_of(campaign("matrices: [m, {file: m/a.csv, columns: [a, 2, cost]}]"))
    assert wrap(table.load(np)).to_scipy().toarray().tolist() == [[0, 2.5], [0, 0]]


@pytest.mark.parametrize("typed", ["0123", "1.10", "no", "1_000", "2024-01-01", "0x1F", "1:30"])
def test_names_keep_the_text_that_was_typed(tmp_path, typed):
    slurm = f"slurm:\n  account: {typed}\n  minutes: 2:00:00\n  gpus:\n    {typed}:\n      partition: {typed}\n"
    loaded = campaign(f"{STENCIL}results: {typed}\n{slurm}")
    asked = loaded.slurm.resources(typed)
    assert (asked["slurm_account"], asked["slurm_partition"], asked["runtime"]) == (typed, typed, 120)
    assert loaded.results == tmp_path / typed


def test_only_a_name_with_no_local_folder_is_in_the_collection(tmp_path):
    (bus,) = inputs_of(campaign("matrices: HB/494_bus\nsuitesparse_url: http://127.0.0.1:1/MM/"))
    assert (bus.url, bus.file) == (
        "http://127.0.0.1:1/MM/HB/494_bus.tar.gz",
        tmp_path / "results/local/downloads/HB/494_bus.tar.gz",
    )
    Path("data").mkdir()
    for mistyped in ("data/grpahs", "other/a.mtx", "../a"):
        with pytest.raises(ValueError, match="there is no file or folder"):
            inputs_of(campaign(f"matrices: {mistyped}"))


def test_a_job_for_each_matrix_and_gpu_model(monkeypatch):
    gpus = [dataclasses.replace(GPU, model=model) for model in ("NVIDIA H100", "NVIDIA H100", "NVIDIA A100")]
    monkeypatch.setattr(driver, "visible_gpus", lambda: gpus)
    two = STENCIL + "  - {generate: uniform, nodes: 9, edges: 9}\n"
    assert len({job.output() for job in jobs_of(campaign(two))}) == 4
    assert {job.gpu for job in jobs_of(campaign(two + "gpus: a100"))} == {"NVIDIA A100"}
    with pytest.raises(ValueError, match="no visible GPU has `B200`"):
        jobs_of(campaign(two + "gpus: B200"))


@pytest.mark.parametrize("name", ["a.csv", "out.network"])
def test_other_columns_are_another_job(emulated, name):
    Path(name).write_text("0 1\n")
    texts = (f"matrices: {{file: {name}, columns: {columns}}}" for columns in ([0, 1], [1, 0]))
    assert len({job.output() for text in texts for job in jobs_of(campaign(text))}) == 2


@pytest.mark.parametrize("values", [[1, 2, 2, 3], [0.1, 2, 3, 4]])
def test_the_values_that_are_tuned_are_as_symmetric_as_the_user_s(values):
    matrix = csr([0, 2, 4], [0, 1, 0, 1], values, (2, 2))
    assert Work().as_measured(matrix).is_symmetric() == (values[1] == values[2])
