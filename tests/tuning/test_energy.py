"""The energy sensor, on a mock NVML."""

import itertools
import random
from contextlib import nullcontext
from types import SimpleNamespace

import pynvml
import pytest

from autotune_lib.gpu import energy
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.nvml import handles_of
from autotune_lib.gpu.timing import InPlace

pytestmark = pytest.mark.usefixtures("watts")


def test_a_millisecond_at_300_watts(emulated):
    def launch(stream):
        emulated.clock_us += 1000

    reading = energy.EnergySensor("GPU-emulated").read(emulated, launch, 0)
    assert reading.energy_uj == pytest.approx(300_000)
    assert (reading.window_s, reading.core_mhz, reading.memory_mhz) == (0.4, 1980, 2619)


def test_a_window_with_a_pause_is_taken_again(emulated, watts, monkeypatch):
    graph, polls = (
        SimpleNamespace(sustained_us=[], running=lambda _: nullcontext(), time_us=lambda: 0),
        itertools.count(),
    )

    def millijoules(uuid, read=pynvml.nvmlDeviceGetTotalEnergyConsumption):
        is_paused = next(polls) == 19
        watts[uuid] = 60 if is_paused else 300
        graph.sustained_us.append(100 if is_paused else 2)
        return read(uuid)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)
    monkeypatch.setattr(energy, "fill_graph", lambda *_: graph)
    assert energy.EnergySensor("GPU-emulated").read(emulated, None, 0).energy_uj == pytest.approx(600)


@pytest.mark.parametrize("period_s", [0.001, 0.01, 0.02, 0.05, 0.1])
@pytest.mark.parametrize("steps", [energy.TRIAL_STEPS, energy.FINAL_STEPS])
def test_any_counter_is_read_within_two_percent_though_polls_come_late(emulated, monkeypatch, period_s, steps):
    draws, clock = random.Random(steps), SimpleNamespace(s=0.0)

    def millijoules(_):
        clock.s += draws.uniform(0.0005, 0.004)
        return round(250_000 * period_s * (clock.s // period_s))

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)
    monkeypatch.setattr(energy, "time", SimpleNamespace(perf_counter=lambda: clock.s))
    sensor = energy.EnergySensor("GPU-emulated")
    for _ in range(20):
        reading = sensor.read(emulated, lambda _: setattr(emulated, "clock_us", emulated.clock_us + 1000), 0, steps)
        assert reading.watts == pytest.approx(250, rel=0.02)


def test_putting_operands_back_is_no_part_of_the_energy(emulated, watts):
    def spending(time_us, power):
        def launch(_):
            emulated.clock_us += time_us
            watts["GPU-emulated"] = power

        return launch

    reading = energy.EnergySensor("GPU-emulated").read(emulated, InPlace(spending(500, 100), spending(1000, 300)), 0)
    assert (reading.sustained_us, reading.energy_uj) == pytest.approx((1000, 1500 * 300 - 500 * 100))


def test_a_counter_that_never_moves(emulated):
    def launch(stream):
        emulated.clock_us += 1

    with pytest.raises(GpuError, match="does not move"):
        energy.EnergySensor("GPU-stuck").read(emulated, launch, 0)


def test_a_gpu_without_a_counter():
    with pytest.raises(GpuError, match="no energy counter for GPU-old"):
        energy.EnergySensor("GPU-old")


def _refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def test_energy_needs_no_clocks(emulated, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", _refuse)
    reading = energy.EnergySensor("GPU-emulated").read(
        emulated, lambda _: setattr(emulated, "clock_us", emulated.clock_us + 1), 0
    )
    assert (reading.watts, reading.memory_mhz, reading.celsius) == (pytest.approx(300), None, 50)


def test_a_mig_instance_has_its_boards_sensor(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid if uuid == "MIG-part" else _refuse())
    monkeypatch.setattr(pynvml, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle", {"MIG-part": "GPU-emulated"}.get)
    assert handles_of("GPU-part") == ("MIG-part", "GPU-emulated")
    assert energy.EnergySensor("GPU-part").uuid == "GPU-part"
