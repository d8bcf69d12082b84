"""One kernel's trials as the text of a Kernel Tuner cache."""

import json
from collections.abc import Sequence
from typing import Any

from autotune_lib.specs.expressions import number_of
from autotune_lib.tuning.results import Trial


def cache_text(trials: Sequence[Trial], device: str, problem_size: Sequence[int]) -> str:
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
