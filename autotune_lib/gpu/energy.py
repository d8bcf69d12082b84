"""Energy from NVML's counter. We only read it: clocks and power limits are never touched."""

import time
from collections.abc import Callable

import pynvml

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.timing import SUSTAINED, Launch, fill_graph

# The counter moves every 100 ms, and its first step still holds time from before the work began.
_SETTLING_STEPS = 1
_MEASURED_STEPS = 3
_PATIENCE_S = 3.0


class EnergySensor:
    def __init__(self, uuid: str) -> None:
        """NVML ignores CUDA_VISIBLE_DEVICES, so the GPU is found by UUID and never by index."""
        self.uuid = uuid
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self._millijoules()
        except pynvml.NVMLError as error:
            raise GpuError(f"NVML has no energy counter for {uuid}: {error}") from None

    def _millijoules(self) -> int:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)

    def mean_watts(self, keep_busy: Callable[[], None]) -> float:
        """The mean power from one step of the counter to a later one, with the GPU kept busy throughout."""
        steps: list[tuple[float, int]] = []
        last, deadline = self._millijoules(), time.perf_counter() + _PATIENCE_S
        while len(steps) <= _SETTLING_STEPS + _MEASURED_STEPS:
            keep_busy()
            reading, now = self._millijoules(), time.perf_counter()
            if reading != last:
                steps.append((now, reading))
                last, deadline = reading, now + _PATIENCE_S
            elif now > deadline:
                raise GpuError(f"the energy counter of {self.uuid} does not move: set `energy: none` in the campaign")
        (start_s, start_mj), (end_s, end_mj) = steps[_SETTLING_STEPS], steps[-1]
        return (end_mj - start_mj) / 1e3 / (end_s - start_s)

    def energy_uj(self, device: Device, launch: Launch, stream: int, time_us: float) -> float:
        """The whole board's energy for one launch that takes `time_us`."""
        graph = fill_graph(device, launch, stream, SUSTAINED)
        watts = self.mean_watts(graph.keep_busy)
        graph.drain()
        return watts * time_us
