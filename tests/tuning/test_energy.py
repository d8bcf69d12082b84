"""The energy sensor, on a mock NVML."""

import itertools

import pytest

from autotune_lib.gpu import energy
from autotune_lib.gpu.driver import GpuError
from tests.emulation.device import EmulatedGraph

pytestmark = pytest.mark.usefixtures("watts")


def test_a_millisecond_at_300_watts(emulated):
    def launch(stream):
        emulated.clock_us += 1000

    reading = energy.EnergySensor("GPU-emulated").read(emulated, launch, 0)
    assert reading.energy_uj == pytest.approx(300_000)
    assert (reading.window_s, reading.core_mhz, reading.memory_mhz) == (0.4, 1980, 2619)


def test_a_pause_in_the_work_is_not_measured(emulated, watts, monkeypatch):
    polls = itertools.count()

    def keep_busy(graph):
        poll = next(polls)
        watts["GPU-emulated"] = 60 if 12 <= poll < 18 else 300
        return poll != 18

    def launch(stream):
        emulated.clock_us += 1

    monkeypatch.setattr(EmulatedGraph, "keep_busy", keep_busy)
    assert energy.EnergySensor("GPU-emulated").read(emulated, launch, 0).watts == pytest.approx(300)


def test_a_counter_that_never_moves(emulated):
    def launch(stream):
        emulated.clock_us += 1

    with pytest.raises(GpuError, match="does not move"):
        energy.EnergySensor("GPU-stuck").read(emulated, launch, 0)


def test_a_gpu_without_a_counter():
    with pytest.raises(GpuError, match="no energy counter for GPU-old"):
        energy.EnergySensor("GPU-old")
