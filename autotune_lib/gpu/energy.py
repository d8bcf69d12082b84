"""Energy from NVML's counter. We only read it: clocks and power limits are never touched."""

import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pynvml

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.graph import Replays
from autotune_lib.gpu.nvml import handles_of
from autotune_lib.gpu.reading import Reading
from autotune_lib.gpu.timing import SUSTAINED, InPlace, Launch, fill_graph, without

# A reading lasts this many steps, or updates of the counter. An H100 updates its counter regularly, every 100 ms.
TRIAL_STEPS, FINAL_STEPS = 1, 4
_SLOW_PERIOD_S, _LEAST_PERIODS = 0.08, 5
_LEAST_WINDOW_S = 0.5  # the shortest reading of a fast counter, whose period is not much longer than our polling delay
_SENSOR = "NVML total energy counter"
_TIMEOUT_S = 3.0
_ATTEMPTS, _STEADY = 4, 1.02  # a window is measured again if a pause puts its mean time this far above its median
_CLOCKS = (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
_PERIODS: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=1000))  # seconds between updates, per GPU


class _Stuck(Exception):
    """The energy counter does not go up."""


class _CounterUpdate(NamedTuple):
    time_s: float
    millijoules: int
    replays: int


def _spans(steps: Sequence[_CounterUpdate], count: int, time_s: float) -> bool:
    return len(steps) > count and steps[-1].time_s - steps[0].time_s >= time_s


class EnergySensor:
    def __init__(self, uuid: str, is_needed: bool = True) -> None:
        """With `is_needed` a failed reading raises. Otherwise it prints one message, and later readings give None."""
        self.uuid, self._periods, self._is_needed = uuid, _PERIODS[uuid], is_needed
        self._has_failed = False
        try:
            self._handle = handles_of(uuid).board
            self.millijoules()
        except pynvml.NVMLError as error:
            raise GpuError(f"NVML has no energy counter for {uuid}: {error}") from None

    def millijoules(self) -> int:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)

    @property
    def index(self) -> int:
        """NVML's number for this GPU."""
        return pynvml.nvmlDeviceGetIndex(self._handle)

    def _window(self, graph: Replays, count: int) -> list[_CounterUpdate]:
        """The counter's updates over at least `count` steps. It skips the first, which began before the work."""
        settled = self._steps(
            graph, lambda steps: len(self._periods) >= _LEAST_PERIODS and _spans(steps, 1, _SLOW_PERIOD_S)
        )
        least_s = 0 if self._is_slow else _LEAST_WINDOW_S
        return self._steps(graph, lambda steps: _spans(steps, count, least_s), settled[-1:])

    @property
    def _is_slow(self) -> bool:
        return statistics.median(self._periods) >= _SLOW_PERIOD_S

    def _watts(self, window: list[_CounterUpdate]) -> tuple[float, float]:
        """The mean power, and the seconds that it covers. An update may be seen some milliseconds late."""
        start, end = window[0], window[-1]
        if not self._is_slow:
            times, millijoules = zip(*((each.time_s, each.millijoules) for each in window), strict=True)
            return statistics.linear_regression(times, millijoules).slope / 1e3, end.time_s - start.time_s
        usual_s = statistics.median(self._periods)  # in the sum of the periods, the polling delays cancel
        period_s = sum(self._periods) / sum(round(each / usual_s) for each in self._periods)
        window_s = max(len(window) - 1, round((end.time_s - start.time_s) / period_s)) * period_s
        return (end.millijoules - start.millijoules) / 1e3 / window_s, window_s

    def _steps(
        self, graph: Replays, is_enough: Callable[[list[_CounterUpdate]], bool], seen: Sequence[_CounterUpdate] = ()
    ) -> list[_CounterUpdate]:
        """Polls the counter until `is_enough` accepts its updates. `seen` has the update just before, if any."""
        steps = list(seen)
        last, deadline = steps[-1].millijoules if steps else self.millijoules(), time.perf_counter() + _TIMEOUT_S
        while not is_enough(steps):
            reading, now = self.millijoules(), time.perf_counter()
            if reading != last:
                self._periods.extend(now - step.time_s for step in steps[-1:])
                steps.append(_CounterUpdate(now, reading, len(graph.sustained_us)))
                last, deadline = reading, now + _TIMEOUT_S
            elif now > deadline:
                raise _Stuck(f"the energy counter of {self.uuid} does not move")
        return steps

    def read(self, device: Device, launch: Launch, stream: int, steps: int = FINAL_STEPS) -> Reading | None:
        """The power and time of `launch`, which is repeated until the counter has been updated `steps` times."""

        def reading_of(each: Launch) -> Reading | None:
            if self._has_failed:
                return None
            return self.read_replays(device, fill_graph(device, each, stream, SUSTAINED), steps)

        if not ((both := reading_of(launch)) and isinstance(launch, InPlace)):
            return both
        if not (restoring := reading_of(launch.restore)):
            return None
        time_us = without(both.sustained_us, restoring.sustained_us)
        return both.model_copy(
            update={"sustained_us": time_us, "watts": without(both.energy_uj, restoring.energy_uj) / time_us}
        )

    def read_replays(self, device: Device, replays: Replays, steps: int) -> Reading | None:
        try:
            return self._reading(device, replays, steps)
        except (_Stuck, pynvml.NVMLError) as error:
            if self._is_needed:
                raise GpuError(f"energy was asked for, but cannot be measured: {error}") from None
            print(f"Energy is not measured: {error}")
            self._has_failed = True
            return None

    def _condition(self, ask: Callable[..., int], which: int) -> int | None:
        try:
            return ask(self._handle, which)
        except pynvml.NVMLError:
            return None

    def _reading(self, device: Device, graph: Replays, steps: int) -> Reading:
        with graph.running(device.current):
            for _attempt in range(_ATTEMPTS):
                start, *_, end = window = self._window(graph, steps)
                times_us = graph.sustained_us[start.replays : end.replays]
                if not times_us or statistics.fmean(times_us) <= _STEADY * statistics.median(times_us):
                    break
            clocks = [self._condition(pynvml.nvmlDeviceGetClockInfo, clock) for clock in _CLOCKS]
            celsius = self._condition(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        if end.millijoules <= start.millijoules:
            raise _Stuck(f"the energy counter of {self.uuid} has gone back")
        watts, window_s = self._watts(window)
        return Reading(
            watts=watts,
            sustained_us=statistics.fmean(times_us or [graph.time_us()]),
            sensor=_SENSOR,
            window_s=round(window_s, 3),
            core_mhz=clocks[0],
            memory_mhz=clocks[1],
            celsius=celsius,
        )
