import pytest

from autotune_lib.campaign.config import load_campaign
from autotune_lib.database import store
from benchmarks import energy_run
from benchmarks.tables import all_of
from tests.emulation.install import install_tuner

CAMPAIGN = "kernels: {spec: jacobi-2d, sizes: {rows: 40, cols: 32}}\ndtypes: float32\n"


def test_the_energy_study_on_a_small_stencil(emulated, watts, tmp_path, monkeypatch):
    install_tuner(emulated, monkeypatch.setattr)
    monkeypatch.setattr(energy_run, "copy_bandwidth_gb_s", lambda _: 10)
    monkeypatch.setattr(energy_run, "_SHORT_SIZES", {"rows": 40, "cols": 32})
    (tmp_path / "study.yaml").write_text(CAMPAIGN)
    campaign = load_campaign(tmp_path / "study.yaml", {})
    lines = energy_run.run_study(campaign, tmp_path / "energy.jsonl")

    by = {line["selector"]: line for line in lines}
    assert (by["default"]["parameters"]["tile_i"], by["default"]["parameters"]["tile_j"]) == (32, 32)
    assert by["eatss"]["parameters"] in by["eatss"]["shortlist"]
    assert by["search"]["energy_uj"] == min(line["energy_uj"] for line in lines)
    assert by["fastest"]["energy_uj"] == pytest.approx(300 * by["fastest"]["time_us"], rel=1e-3)
    assert store.read_all(tmp_path / "tuned.sqlite")[0].reading.window_s == 0.4
    assert "| jacobi-2d, `rows=" in all_of("energy", lines)
    assert energy_run.run_study(campaign, tmp_path / "energy.jsonl") == lines
