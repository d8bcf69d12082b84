import numpy as np
import scipy.io

from autotune_lib.campaign import bench
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.work import Work
from tests.matrices import SMALL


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
