"""Energy from NVML's counter. We only read it: clocks and power limits are never touched."""

import time
from collections.abc import Callable

import pynvml

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.reading import Reading
from autotune_lib.gpu.timing import SUSTAINED, Launch, fill_graph

# The counter moves every 100 ms, and its first step still holds time from before the work began.
_SETTLING_STEPS = 1
TRIAL_STEPS, FINAL_STEPS = 1, 4
_SENSOR = "NVML total energy counter"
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

    @property
    def index(self) -> int:
        """NVML's number for this GPU."""
        return pynvml.nvmlDeviceGetIndex(self._handle)

    def _steps(self, keep_busy: Callable[[], None], count: int) -> list[tuple[float, int]]:
        """The time and the reading each time that the counter moves, with the GPU kept busy throughout."""
        steps: list[tuple[float, int]] = []
        last, deadline = self._millijoules(), time.perf_counter() + _PATIENCE_S
        while len(steps) < count:
            keep_busy()
            reading, now = self._millijoules(), time.perf_counter()
            if reading != last:
                steps.append((now, reading))
                last, deadline = reading, now + _PATIENCE_S
            elif now > deadline:
                raise GpuError(f"the energy counter of {self.uuid} does not move: tune for time, with `energy: none`")
        return steps

    def read(self, device: Device, launch: Launch, stream: int, steps: int = FINAL_STEPS) -> Reading:
        """Repeats `launch` while the counter takes so many steps."""
        graph = fill_graph(device, launch, stream, SUSTAINED)
        (start_s, start_mj), *_, (end_s, end_mj) = self._steps(graph.keep_busy, _SETTLING_STEPS + 1 + steps)[
            -1 - steps :
        ]
        graph.keep_busy()
        return Reading(
            watts=(end_mj - start_mj) / 1e3 / (end_s - start_s),
            sensor=_SENSOR,
            window_s=round(end_s - start_s, 3),
            core_mhz=pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM),
            memory_mhz=pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_MEM),
            celsius=pynvml.nvmlDeviceGetTemperature(self._handle, pynvml.NVML_TEMPERATURE_GPU),
            sustained_us=graph.drain(),  # last, so that the others are read under load
        )
