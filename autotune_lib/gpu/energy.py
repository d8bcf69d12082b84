"""Energy from NVML's counter. We only read it: clocks and power limits are never touched."""

import statistics
import time
from collections import defaultdict, deque
from typing import NamedTuple

import pynvml

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.graph import Graph
from autotune_lib.gpu.reading import Reading
from autotune_lib.gpu.timing import SUSTAINED, Launch, fill_graph

# The counter moves every 100 ms, and its first step still holds time from before the work began.
_SETTLING_STEPS = 1
TRIAL_STEPS, FINAL_STEPS = 1, 4
_SENSOR = "NVML total energy counter"
_PATIENCE_S, _MAX_PAUSES = 3.0, 20
_PERIODS: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=1000))  # seconds between moves, for each GPU


class _Step(NamedTuple):
    time_s: float
    millijoules: int
    replays: int


class EnergySensor:
    def __init__(self, uuid: str) -> None:
        """NVML ignores CUDA_VISIBLE_DEVICES, so the GPU is found by UUID and never by index."""
        self.uuid, self._periods = uuid, _PERIODS[uuid]
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self._millijoules()
        except pynvml.NVMLError as error:
            raise GpuError(f"NVML has no energy counter for {uuid}: {error}") from None

    def _millijoules(self) -> int:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)

    @property
    def index(self) -> int:
        """NVML's number for this GPU."""
        return pynvml.nvmlDeviceGetIndex(self._handle)

    def _steps(self, graph: Graph, count: int) -> list[_Step]:
        """Consecutive moves of the counter, with the GPU kept busy since before the first."""
        steps: list[_Step] = []
        graph.keep_busy()
        last, deadline, pauses = self._millijoules(), time.perf_counter() + _PATIENCE_S, 0
        while len(steps) < count:
            reading, now = self._millijoules(), time.perf_counter()
            if not graph.keep_busy():  # NVML or the host stalled for longer than the queue lasts
                steps, pauses, reading = [], pauses + 1, (last := self._millijoules())
            if reading != last:
                self._periods.extend(now - step.time_s for step in steps[-1:])
                steps.append(_Step(now, reading, len(graph.sustained_us)))
                last, deadline = reading, now + _PATIENCE_S
            elif pauses > _MAX_PAUSES:
                raise GpuError(f"energy cannot be measured, because the host is too slow to keep {self.uuid} busy")
            elif now > deadline:
                raise GpuError(f"the energy counter of {self.uuid} does not move: tune for time, with `energy: none`")
        return steps

    def read(self, device: Device, launch: Launch, stream: int, steps: int = FINAL_STEPS) -> Reading:
        """Repeats `launch` while the counter takes so many steps."""
        graph = fill_graph(device, launch, stream, SUSTAINED)
        start, *_, end = self._steps(graph, _SETTLING_STEPS + 1 + steps)[-1 - steps :]
        # The counter moves on a fixed beat, while we may notice a move several milliseconds late.
        period_s = statistics.median(self._periods)
        window_s = max(steps, round((end.time_s - start.time_s) / period_s)) * period_s
        conditions = {
            "core_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM),
            "memory_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_MEM),
            "celsius": pynvml.nvmlDeviceGetTemperature(self._handle, pynvml.NVML_TEMPERATURE_GPU),
        }
        device.wait_for(stream)
        return Reading(
            watts=(end.millijoules - start.millijoules) / 1e3 / window_s,
            sustained_us=statistics.fmean(graph.sustained_us[start.replays : end.replays] or [graph.time_us()]),
            sensor=_SENSOR,
            window_s=round(window_s, 3),
            **conditions,
        )
