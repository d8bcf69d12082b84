"""Kernel Tuner observers that check a configuration and measure its true time and energy.

Kernel Tuner's own time includes the launch, which is many times a sparse kernel, and its own check ends the run
at the first wrong answer.
"""

from typing import Any

from kernel_tuner.observers.observer import BenchmarkObserver, PrologueObserver
from kernel_tuner.util import RuntimeFailedConfig

from autotune_lib.database.front import cost
from autotune_lib.gpu.energy import TRIAL_STEPS, EnergySensor
from autotune_lib.gpu.timing import QUICK, time_us
from autotune_lib.tuning.results import WRONG
from autotune_lib.tuning.rig import Rig


class CheckObserver(PrologueObserver):
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def register_device(self, dev: Any) -> None:
        self._rig.use(dev)

    def before_start(self) -> None:
        self._rig.reset()

    def after_finish(self) -> None:
        if mistake := self._rig.sample.mistake():
            self._rig.current.failure = f"{WRONG}: {mistake}"
        self._rig.backend.repeated = self._rig.launch

    def get_results(self) -> dict[str, Any]:
        return {"__error__": RuntimeFailedConfig()} if self._rig.current.failure else {}


class TimeObserver(BenchmarkObserver):
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def get_results(self) -> dict[str, Any]:
        rig, trial = self._rig, self._rig.current
        if not trial.failure and trial.time_us is None:
            (trial.time_us,) = time_us(rig.device, [rig.launch], rig.backend.stream, QUICK)
            if mistake := rig.second_mistake():
                trial.time_us, trial.failure = None, f"{WRONG} when launched again: {mistake}"
        return {"__error__": RuntimeFailedConfig()} if trial.failure else {"time_us": trial.time_us}


class EnergyObserver(BenchmarkObserver):
    """Goes after the TimeObserver."""

    def __init__(self, rig: Rig, sensor: EnergySensor) -> None:
        self._rig, self._sensor = rig, sensor

    def get_results(self) -> dict[str, Any]:
        rig, trial = self._rig, self._rig.current
        if trial.time_us is not None and trial.energy_uj is None:
            trial.reading = self._sensor.read(rig.device, rig.launch, rig.backend.stream, TRIAL_STEPS)
            trial.energy_uj = trial.reading.energy_uj if trial.reading else None
        return {"energy": cost(trial, "energy"), "edp": cost(trial, "edp")}


class JournalObserver(BenchmarkObserver):
    """Goes last, and writes down what the others found."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def get_results(self) -> dict[str, Any]:
        self._rig.finish()
        return {}
