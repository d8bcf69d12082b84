"""An energy objective on a matrix that no campaign has seen."""

import warnings

import pytest

import autotune_lib as at
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.gpu.nvml import other_processes
from autotune_lib.runtime import ladder
from autotune_lib.selection import energy_probe
from tests.matrices import planted
from tests.scheduling.conftest import stored
from tests.scheduling.test_ladder import serving

pytestmark = pytest.mark.usefixtures("in_step")


@pytest.fixture
def readings(emulated, watts, monkeypatch):
    """Each finalist draws a fifth of the power of the one before, until the third."""
    taken = []

    def read_replays(sensor, device, replays, steps, read=EnergySensor.read_replays):
        watts[device.gpu.uuid] = [500, 100, 20][len(taken)] if len(taken) < 3 else 500
        taken.append(read(sensor, device, replays, steps))
        return taken[-1]

    monkeypatch.setattr(EnergySensor, "read_replays", read_replays)
    monkeypatch.setattr(energy_probe, "SUSTAINED", energy_probe.SUSTAINED.__class__(1, 2, 1, 0))
    monkeypatch.setattr(energy_probe, "_SLOWDOWN", 4)
    return taken


def test_a_probe_reads_joules_once_and_stores_them(use, readings):
    first, second, third = use(), use(), use()
    with warnings.catch_warnings(action="error"):
        with at.options(objective="energy", mode="probe", probe_ms=60_000):
            found = first.call()
        assert found.energy_uj == pytest.approx(readings[2].energy_uj) == min(each.energy_uj for each in readings)
        count = len(readings)
        with at.options(objective="energy"):
            assert second.call() == found
        with at.options(objective="energy", max_slowdown=1.0):
            assert third.call().time_us == found.timings[0].time_us
    assert len(readings) == count and {each.method for each in stored()} == {"probe", "energy"}


def test_calls_pay_for_the_joules_after_the_probe(use, readings, monkeypatch):
    monkeypatch.setattr(ladder, "_CALLS_BEFORE_PROBE", 2)
    monkeypatch.setattr(ladder, "_RETRY_CALLS", 1)
    monkeypatch.setattr(ladder, "_PAYBACK", 20 * ladder.LEAST_CALL_US / energy_probe.COST_US)
    each = use()
    with at.options(objective="energy"), warnings.catch_warnings(action="error"):
        assert "once the calls have paid" in serving(each.run()).why
        assert serving(each.run(15)).timings and not readings
        assert serving(each.run(10)).energy_uj == pytest.approx(min(each.energy_uj for each in readings))


def test_without_a_sensor_the_pick_for_time_stays(use, emulated, watts):
    del watts[emulated.gpu.uuid]
    each = use()
    with at.options(objective="energy", mode="probe"), pytest.warns(UserWarning) as warned:
        assert each.call().energy_uj is None
    assert "its energy cannot be measured" in str(warned[0].message)
    assert [decision.method for decision in stored()] == ["probe"]


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["spmv", "attention"])
def test_on_a_gpu(use, device, op):
    if other_processes(device.gpu.uuid):
        pytest.skip("another process is on the GPU")
    each = use(op, planted(), 64)
    with at.options(objective="energy", mode="probe"):
        found = each.call()
    assert 20 < found.energy_uj / found.time_us < 2000  # watts
