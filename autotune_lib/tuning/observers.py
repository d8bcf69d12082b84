"""The arguments of a live `tune_kernel` call, above all the observers that check and measure each configuration.

Kernel Tuner's own time includes the launch, which is many times a sparse kernel, and its own check ends the run
at the first wrong answer.
"""

from typing import Any

from kernel_tuner.observers.nvml import NVMLObserver, nvml
from kernel_tuner.observers.observer import BenchmarkObserver, ContinuousObserver, PrologueObserver
from kernel_tuner.util import RuntimeFailedConfig

from autotune_lib.database.objectives import cost
from autotune_lib.gpu.energy import TRIAL_STEPS, EnergySensor
from autotune_lib.gpu.timing import QUICK, time_us
from autotune_lib.tuning.backends import Backend
from autotune_lib.tuning.results import WRONG
from autotune_lib.tuning.rig import Rig
from autotune_lib.tuning.settings import Settings
from autotune_lib.tuning.trial_cache import tuner_name

_NO_PARAMETER = ["-x", "-y", "-z"]  # or Kernel Tuner would guess the block from the parameters' names


def kernel_arguments(rig: Rig, settings: Settings, sensor: EnergySensor | None) -> dict[str, Any]:
    """For `tune_among`. The rig compiles each configuration, and gives its launches their arguments and geometry."""
    space, parameters = rig.space, rig.space.spec.file.parameters

    def source(numbers: dict[str, Any]) -> str:
        configuration = {name: each.by_number[numbers[tuner_name(name)]] for name, each in parameters.items()}
        rig.begin(configuration)
        return space.source(configuration)

    def backend_around(inner: Any) -> Backend:
        rig.use(inner)
        return rig.backend

    observers = [CheckObserver(rig), TimeObserver(rig)]
    if sensor and settings.energy_scope == "all":
        observers.append(EnergyObserver(rig, sensor))
    observers.append(CrossCheckObserver(rig, sensor.index) if sensor and settings.cross_check else JournalObserver(rig))
    return {
        "kernel_name": space.spec.name,
        "kernel_source": source,
        "arguments": [],
        "problem_size": 1,
        "block_size_names": list(_NO_PARAMETER),
        "defines": {},
        "observers": observers,
        "objective": "time_us" if settings.trial_objective == "time" else settings.trial_objective,
        "lang": rig.backend_name.upper(),
        "backend_around": backend_around,
        **({} if rig.backend_name == "c" else {"device": rig.device.gpu.index}),
    }


class CheckObserver(PrologueObserver):
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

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


class CrossCheckObserver(NVMLObserver):
    """Kernel Tuner's own energy observer. It runs after all others, and so takes the JournalObserver's place."""

    def __init__(self, rig: Rig, nvml_index: int) -> None:
        super().__init__(["nvml_energy"], device=nvml_index)
        self.continuous_observer = _CrossCheckResult(self, rig)

    def register_device(self, dev: Any) -> None:
        self.nvml = _ReadOnlyNvml(device_id=self.device)


class _ReadOnlyNvml(nvml):
    def restore_defaults(self) -> None:
        """The original writes the power limit back when it is dropped, over any change made meanwhile."""


class _CrossCheckResult(ContinuousObserver):
    def __init__(self, parent: NVMLObserver, rig: Rig) -> None:
        super().__init__("nvml", ["nvml_energy"], parent)
        self._rig = rig

    def get_results(self) -> dict[str, Any]:
        results = super().get_results()
        if self.power_readings:  # it has none for a short kernel, and then reports zero
            self._rig.current.stock_energy_uj = float(results["nvml_energy"]) * 1e6
        self._rig.finish()
        return results
