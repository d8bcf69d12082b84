"""A campaign's trials as Kernel Tuner's cache files, each of which holds one kernel on one problem."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autotune_lib.campaign.jobs import slug
from autotune_lib.campaign.outcome import outcome_of
from autotune_lib.database.records import Record
from autotune_lib.files import replacing
from autotune_lib.specs.facts import GPU_FACTS
from autotune_lib.tuning.results import Trial


def write_caches(results: Path, output: Path) -> list[Path]:
    """Returns their paths. A kernel none of whose trials has a time is left out, as the dashboard would refuse it."""
    caches = {}
    cases = ((job.matrix, each) for job in outcome_of(results).results for each in job.cases if each.records)
    for name, result in cases:
        record = result.records[0]
        case = f"{record.dtype}-{record.variant}-width{record.width}".replace(",", "-").replace("=", "")
        for kernel in dict.fromkeys(trial.kernel for trial in result.trials if trial.time_us):
            path = output / slug(record.gpu) / slug(name) / f"{slug(f'{kernel}-{case}')}.json"
            caches[path] = _cache(record, kernel, [trial for trial in result.trials if trial.kernel == kernel])
    if not caches:
        raise ValueError(f"{results} has no trial with a time: finish its campaign first")
    for path, cache in caches.items():
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(cache, indent=""))  # its readers tell a finished file by the last line break
    return list(caches)


def _cache(record: Record, kernel: str, trials: Sequence[Trial]) -> dict[str, Any]:
    names = list(trials[0].parameters)
    if taken := {"time", "energy"}.intersection(names):
        raise ValueError(f"{kernel} has a parameter called {taken.pop()}, which in a cache is a measurement: rename it")
    is_sparse = record.variant not in ("own", "shipped")
    sizes = ("rows", "cols", "nnz") if is_sparse else [name for name in record.features if name not in GPU_FACTS]
    return {
        "device_name": record.gpu,
        "kernel_name": kernel,
        "problem_size": [int(record.features[name]) for name in sizes],
        "tune_params_keys": names,
        "tune_params": {name: sorted({trial.parameters[name] for trial in trials}) for name in names},
        "objective": "time",
        "cache": {",".join(str(trial.parameters[name]) for name in names): _entry(trial) for trial in trials},
    }


def _entry(trial: Trial) -> dict[str, Any]:
    """In milliseconds and joules."""
    if not trial.time_us:
        error = "CompilationFailedConfig" if "does not compile" in trial.cause else "RuntimeFailedConfig"
        return {**trial.parameters, "time": error, "__error__": error}
    energy = {"energy": trial.energy_uj / 1e6} if trial.energy_uj else {}
    return {**trial.parameters, "time": trial.time_us / 1e3, **energy}
