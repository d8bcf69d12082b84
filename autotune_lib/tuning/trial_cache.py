"""One kernel's trials as the text of a Kernel Tuner cache."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from autotune_lib.specs.expressions import number_of
from autotune_lib.tuning.results import Trial

# Kernel Tuner keeps these beside the parameters in one dict, or forbids them.
_TAKEN = {
    *("time", "times", "timestamp", "time_us", "energy", "edp", "grid_size_x", "grid_size_y", "grid_size_z"),
    *(f"{stage}_time" for stage in ("compile", "verification", "benchmark", "strategy", "framework")),
}


def tuner_name(parameter: str) -> str:
    """What Kernel Tuner knows a parameter as. None of a spec's names begins with an underscore."""
    return f"_{parameter}" if parameter in _TAKEN else parameter


def for_tuner(configuration: Mapping[str, Any]) -> dict[str, Any]:
    return {tuner_name(name): value for name, value in configuration.items()}


def cache_text(trials: Sequence[Trial], device: str, problem_size: Sequence[int]) -> str:
    trials = [trial.model_copy(update={"parameters": for_tuner(trial.parameters)}) for trial in trials]
    names, kernel = list(trials[0].parameters), trials[0].kernel
    cache = {
        "device_name": device,
        "kernel_name": kernel,
        "problem_size": problem_size,
        "tune_params_keys": names,
        "tune_params": {name: sorted({trial.parameters[name] for trial in trials}, key=number_of) for name in names},
        "objective": "time",
        "cache": {",".join(str(trial.parameters[name]) for name in names): _entry(trial) for trial in trials},
    }
    return json.dumps(cache, indent=0)  # its readers tell a finished file by the last line break


def _entry(trial: Trial) -> dict[str, Any]:
    """Kernel Tuner's `time` is in milliseconds, and its `energy` in joules."""
    if not trial.time_us:
        error = "CompilationFailedConfig" if "does not compile" in trial.cause else "RuntimeFailedConfig"
        return {"time": error, "__error__": error, **trial.parameters}
    energy = {"energy": trial.energy_uj / 1e6} if trial.energy_uj else {}
    return {"time": trial.time_us / 1e3, "time_us": trial.time_us, **energy, **trial.parameters}
