"""Kernel Tuner observers that check a configuration and measure its true time and energy.

Kernel Tuner's own time includes the launch, which is many times a sparse kernel, and its own check ends the run
at the first wrong answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kernel_tuner.observers.observer import BenchmarkObserver, PrologueObserver
from kernel_tuner.util import RuntimeFailedConfig

from autotune_lib.database.front import cost
from autotune_lib.gpu.device import Device, Geometry
from autotune_lib.gpu.energy import TRIAL_STEPS, EnergySensor
from autotune_lib.gpu.timing import QUICK, Launch, time_us
from autotune_lib.matrix.csr import Array
from autotune_lib.ops.sample import Sample
from autotune_lib.specs.space import Configuration
from autotune_lib.specs.spec import Spec
from autotune_lib.tuning.journal import Journal
from autotune_lib.tuning.results import WRONG, Trial


@dataclass
class Rig:
    """What the observers of one `tune_kernel` call share, and the trial that they fill in turn."""

    device: Device
    spec: Spec[Any]
    journal: Journal
    sample: Sample
    workspaces: Sequence[Array]
    arguments: list[Any]
    geometry: Callable[[Configuration], Geometry]
    backend: Any = None
    trial: Trial | None = None

    @property
    def current(self) -> Trial:
        assert self.trial is not None
        return self.trial

    @property
    def stream(self) -> int:
        if self.spec.file.is_c:
            return 0
        stream = self.backend.stream
        return stream.handle if hasattr(stream, "handle") else stream.ptr  # PyCUDA's, or CuPy's

    def begin(self, configuration: Configuration) -> None:
        """Kernel Tuner may come back to a configuration, which is then not measured again."""
        self.trial = self.journal.begin(self.spec, configuration)

    def finish(self) -> None:
        if self.journal.get(self.spec, self.current.parameters) is None:
            self.journal.add(self.spec, self.current)
        self.trial = None

    def launcher(self) -> Launch:
        """Launches the binary that Kernel Tuner has just compiled, on its own stream."""
        backend, geometry = self.backend, self.geometry(self.current.parameters)
        if self.spec.file.is_c:
            function = getattr(backend.lib, self.spec.name)
            arguments = [each.ctypes for each in backend.ready_argument_list(self.arguments)]
            return lambda _: function(*arguments)
        return lambda _: backend.run_kernel(backend.func, self.arguments, geometry.block, geometry.grid)

    def second_mistake(self) -> str | None:
        """Only a repeated launch shows a kernel that leaves its workspace dirty."""
        self.sample.spoil()
        self.device.synchronize()
        self.launcher()(self.stream)
        self.device.synchronize()
        return self.sample.mistake()


class CheckObserver(PrologueObserver):
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def register_device(self, dev: Any) -> None:
        self._rig.backend = dev

    def before_start(self) -> None:
        rig = self._rig
        if shared_bytes := rig.geometry(rig.current.parameters).shared_bytes:
            _allow_shared(rig.backend.func, shared_bytes)
        rig.sample.spoil()
        for workspace in rig.workspaces:  # a wrong kernel may have left it dirty
            workspace.fill(0)
        rig.device.synchronize()

    def after_finish(self) -> None:
        if mistake := self._rig.sample.mistake():
            self._rig.current.failure = f"{WRONG}: {mistake}"

    def get_results(self) -> dict[str, Any]:
        return {"__error__": RuntimeFailedConfig()} if self._rig.current.failure else {}


def _allow_shared(function: Any, size_bytes: int) -> None:
    if hasattr(function, "set_attribute"):
        from pycuda.driver import function_attribute

        function.set_attribute(function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, size_bytes)
    elif size_bytes > function.max_dynamic_shared_size_bytes:  # CuPy gives plans the same function
        function.max_dynamic_shared_size_bytes = size_bytes


class TimeObserver(BenchmarkObserver):
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def get_results(self) -> dict[str, Any]:
        rig, trial = self._rig, self._rig.current
        if not trial.failure and trial.time_us is None:
            (trial.time_us,) = time_us(rig.device, [rig.launcher()], rig.stream, QUICK)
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
            trial.reading = self._sensor.read(rig.device, rig.launcher(), rig.stream, TRIAL_STEPS)
            trial.energy_uj = trial.reading.energy_uj if trial.reading else None
        return {"energy": cost(trial, "energy"), "edp": cost(trial, "edp")}


class JournalObserver(BenchmarkObserver):
    """Goes last, and writes down what the others found."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def get_results(self) -> dict[str, Any]:
        self._rig.finish()
        return {}
