import numpy as np
import pytest
import scipy.io

from autotune_lib import paths
from autotune_lib.campaign import bench
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import Input, inputs_of
from autotune_lib.campaign.work import Work
from autotune_lib.files import write_lines
from autotune_lib.ops import PLANNED
from autotune_lib.ops.sparse import Request
from benchmarks import cold, first_call, furthest
from tests.matrices import SMALL, with_diagonals, with_row_lengths


def test_lines_name_the_best_vendor_and_resume(emulated, tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "copy_bandwidth_gb_s", lambda _: 0.002)
    scipy.io.mmwrite(tmp_path / "stiff.mtx", SMALL * np.pi * 1e9)  # far beyond float16
    inputs, output = [Input(name="stiff", file=tmp_path / "stiff.mtx")], tmp_path / "bench.jsonl"
    work = Work(operations="attention", dtypes="float16", widths=4)
    lines = {line["op"]: line for line in bench.run_bench(emulated, inputs, work, output, resume=False)}
    assert [line["vendor"] for line in lines.values()] == [
        *("cusparse_sddmm", "default", "cusparse_csr_alg1", "cusparse_pipeline")
    ]
    assert lines["spmm"]["floor_us"] == (4 * 4 + 4 * 4 + 4 * 2 + 2 * 3 * 4 * 2) / 2

    before = emulated.clock_us
    assert list(bench.run_bench(emulated, inputs, work, output, resume=True)) == list(lines.values())
    assert emulated.clock_us == before


def test_the_tuned_cases_furthest_from_their_floors_are_launched(emulated, tmp_path, monkeypatch):
    scipy.io.mmwrite(tmp_path / "small.mtx", SMALL)
    campaign = Campaign(matrices=[tmp_path / "small.mtx"], operations="spmm", dtypes="float32", widths=4)
    (line,) = bench.run_bench(emulated, inputs_of(campaign), campaign, tmp_path / "bench.jsonl", resume=False)
    changes = [("small", "record", 2), ("small", "record", 3), ("small", "estimate", 4), ("other", "record", 5)]
    lines = [line | dict(matrix=name, basis=basis, time_us=time, floor_us=1) for name, basis, time in changes]
    write_lines(tmp_path / "bench.jsonl", lines)
    monkeypatch.setattr(paths, "PUBLISHED", tmp_path)
    assert list(furthest.launch(emulated, [campaign], 1)) == ["small, spmm float32 width 4: 3.0 times its floor"]


def test_the_first_call_study_takes_every_operation(device):
    matrix = with_row_lengths([3, 5], 9)
    for operation in PLANNED:
        line = first_call.first_calls(device.xp, matrix, operation.case(matrix, Request("float32", 4)))
        assert (line["op"], line["nnz"]) == (operation.name, 8) and line.keys() > {"setup_ms", "new_process_ms"}


@pytest.mark.parametrize("job", cold.JOBS)
def test_the_cold_study_takes_every_job(job):
    pytest.importorskip("torch_geometric" if job == "gat_step" else "numpy")
    line = cold.waits(np, job, with_diagonals(9, 9, range(-1, 2)), later_s=0)
    assert line["longest_calls"] == {2: line["longest_later_ms"]} and line["first_ms"] > 0
