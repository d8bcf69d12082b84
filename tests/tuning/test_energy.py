"""The energy sensor, on a mock NVML."""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import pynvml
import pytest

from autotune_lib.gpu import energy
from autotune_lib.gpu.driver import GpuError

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


def test_a_counter_that_never_moves(emulated):
    def launch(stream):
        emulated.clock_us += 1

    with pytest.raises(GpuError, match="does not move"):
        energy.EnergySensor("GPU-stuck").read(emulated, launch, 0)


def test_a_gpu_without_a_counter():
    with pytest.raises(GpuError, match="no energy counter for GPU-old"):
        energy.EnergySensor("GPU-old")
