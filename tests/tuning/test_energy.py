"""The energy sensor, on a mock NVML whose counters step every 100 ms of a mock clock."""

from types import SimpleNamespace

import pynvml
import pytest

from autotune_lib.gpu import energy
from autotune_lib.gpu.driver import GpuError

WATTS = {"GPU-hidden": 60, "GPU-visible": 300, "GPU-stuck": 0}


@pytest.fixture(autouse=True)
def _nvml(monkeypatch):
    clock = SimpleNamespace(ms=0)

    def millijoules(uuid):
        if uuid not in WATTS:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        clock.ms += 1
        return clock.ms // 100 * 100 * WATTS[uuid]

    monkeypatch.setattr(energy, "time", SimpleNamespace(perf_counter=lambda: clock.ms / 1000))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)


def test_a_millisecond_at_300_watts(emulated):
    def launch(stream):
        emulated.clock_us += 1000

    assert energy.EnergySensor("GPU-visible").energy_uj(emulated, launch, 0, 1000) == pytest.approx(300_000)


def test_a_counter_that_never_moves():
    with pytest.raises(GpuError, match="does not move"):
        energy.EnergySensor("GPU-stuck").mean_watts(lambda: None)


def test_a_gpu_without_a_counter():
    with pytest.raises(GpuError, match="no energy counter for GPU-old"):
        energy.EnergySensor("GPU-old")
