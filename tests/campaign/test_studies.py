"""The studies that need a published recording, on one that is made here."""

import pytest
import scipy.io

from autotune_lib import paths
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign import jobs
from autotune_lib.campaign.config import Campaign
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.selection import background
from autotune_lib.specs.registry import catalogue
from benchmarks import online, publish, suite
from benchmarks.left_out import left_out
from benchmarks.tables import all_of
from tests.conftest import InStep
from tests.emulation.install import install_tuner
from tests.kernels.configurations import problem_of
from tests.matrices import planted, with_row_lengths
from tests.tuning.toy import write_toy


@pytest.fixture
def subjects(emulated, replace_specs, tmp_path, monkeypatch):
    write_toy(tmp_path / "specs")
    replace_specs(tmp_path / "specs")
    install_tuner(emulated, monkeypatch.setattr)
    monkeypatch.setattr(paths, "PUBLISHED", tmp_path)
    monkeypatch.setattr(jobs, "RECORDINGS", tmp_path)
    for rows in (20, 30):
        scipy.io.mmwrite(tmp_path / f"of {rows}.mtx", wrap(with_row_lengths([2, 3] * rows, 50)).to_scipy())
    campaign = Campaign(matrices=[tmp_path], dtypes="float64", energy="none")
    assert [len(results) for _, results in publish.tune(emulated, campaign)] == [1, 1]
    return left_out(emulated, campaign)


def test_the_suite_races_each_pick(subjects):
    lines = list(suite.measure(subjects))
    assert [(line["matrix"], line["basis"], line["settled"]) for line in lines] == [
        (f"of {rows}", "record", "toy") for rows in (20, 30)
    ]
    assert all(line["time_us"] <= line["settled_us"] <= line["first_us"] < line["vendor_us"] for line in lines)
    assert "| SpMV, float64 |" in all_of("bench", lines)


def test_the_online_mode_is_raced_against_the_vendor(subjects, monkeypatch):
    def curve(device, launch, _):
        started = device.clock_us
        return [([launch(0) for _ in range(20)], device.clock_us - started)[1] for _ in range(10)]

    monkeypatch.setattr(background, "_pool", InStep())
    monkeypatch.setattr(online, "_curve", curve)
    assert "| 2 of 2 |" in all_of("online", list(online.measure(subjects)))


def test_cusparse_is_also_timed_in_our_order_when_the_winner_is_one_that_we_cannot_bind(emulated):
    with emulated.setup():
        problem = problem_of(emulated, planted(), "spmv", Request("float64"))
        ours = Candidate("spmv_communities", problem.space(catalogue()["spmv_communities"]).default())
        line = {
            "vendor": "cusparse_spmv_op_alg2",
            "all_vendor_us": {"cusparse_spmv_op_alg2": 1, "cusparse_csr_alg1": 2},
        }
        assert suite._vendor_in_our_order(problem, ours, line)["vendor_reordered_us"] > 0


def test_a_result_from_beside_another_cusparse_is_tuned_again(subjects, monkeypatch):
    result = jobs.JobResult.read(next(jobs.RECORDINGS.glob("*/*.json.gz")))
    job = jobs.Job(gpu="any", matrix={"name": "any"}, work={})
    assert job.is_answered_by(result)
    monkeypatch.setattr("autotune_lib.gpu.cusparse.version", lambda: "13.1.0")
    assert not job.is_answered_by(result)
