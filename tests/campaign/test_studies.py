"""The studies that need a published recording, on one that is made here."""

import pytest
import scipy.io

from autotune_lib import paths
from autotune_lib.api.sparse_matrix import wrap
from autotune_lib.campaign import jobs
from autotune_lib.campaign.config import Campaign
from autotune_lib.selection import background
from benchmarks import online, publish, sparse_energy, suite
from benchmarks.left_out import left_out
from benchmarks.tables import all_of
from tests.conftest import InStep
from tests.emulation.install import install_tuner
from tests.matrices import with_row_lengths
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


def test_each_side_s_joules_are_read(subjects, watts):
    by = {line["selector"]: line for line in sparse_energy.measure(next(subjects))}
    assert by["cusparse"]["energy_uj"] > by["search"]["energy_uj"] == pytest.approx(300 * by["search"]["time_us"], 0.01)


def test_the_online_mode_is_raced_against_the_vendor(subjects, monkeypatch):
    def curve(device, launch, _):
        started = device.clock_us
        return [([launch(0) for _ in range(20)], device.clock_us - started)[1] for _ in range(10)]

    monkeypatch.setattr(background, "_pool", InStep())
    monkeypatch.setattr(online, "_curve", curve)
    assert "| 2 of 2 |" in all_of("online", list(online.measure(subjects)))
