"""What `tune_kernel` is told about one kernel."""

from typing import Any

from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.tuning.observers import CheckObserver, EnergyObserver, JournalObserver, TimeObserver
from autotune_lib.tuning.rig import Rig
from autotune_lib.tuning.settings import Settings
from autotune_lib.tuning.stock_observer import StockObserver
from autotune_lib.tuning.trial_cache import tuner_name

_NO_PARAMETER = ["-x", "-y", "-z"]  # or Kernel Tuner would guess the block from the parameters' names


def _observers(rig: Rig, settings: Settings, sensor: EnergySensor | None) -> list[Any]:
    observers = [CheckObserver(rig), TimeObserver(rig)]
    if sensor and settings.energy_scope == "all":
        observers.append(EnergyObserver(rig, sensor))
    return [*observers, StockObserver(rig, sensor.index) if sensor and settings.cross_check else JournalObserver(rig)]


def kernel_arguments(rig: Rig, settings: Settings, sensor: EnergySensor | None) -> dict[str, Any]:
    """The rig compiles each configuration, and gives its launches their arguments and geometry."""
    space, parameters = rig.space, rig.space.spec.file.parameters

    def source(numbers: dict[str, Any]) -> str:
        rig.begin(
            configuration := {name: each.by_number[numbers[tuner_name(name)]] for name, each in parameters.items()}
        )
        return space.source(configuration)

    return {
        "kernel_name": space.spec.name,
        "kernel_source": source,
        "arguments": [],
        "problem_size": 1,
        "block_size_names": list(_NO_PARAMETER),
        "defines": {},
        "observers": _observers(rig, settings, sensor),
        "objective": "time_us" if settings.trial_objective == "time" else settings.trial_objective,
        **(
            {"lang": "C"}
            if rig.backend_name == "c"
            else {"lang": rig.backend_name.upper(), "device": rig.device.gpu.index}
        ),
    }
