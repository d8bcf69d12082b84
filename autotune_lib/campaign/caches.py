"""A campaign's trials as Kernel Tuner's cache files, each of which holds one kernel on one problem."""

from collections.abc import Sequence
from pathlib import Path

from autotune_lib.campaign.jobs import slug
from autotune_lib.campaign.outcome import outcome_of
from autotune_lib.database.records import Record
from autotune_lib.files import replacing
from autotune_lib.specs.spec_variables import GPU_VARIABLES
from autotune_lib.tuning.results import Trial
from autotune_lib.tuning.trial_cache import cache_text


def write_caches(results: Path, output: Path) -> list[Path]:
    """Writes the files and returns their paths. A kernel with no timed trial is left out: the dashboard refuses it."""
    caches = {}
    cases = ((job.matrix, each) for job in outcome_of(results).results for each in job.cases if each.records)
    for name, result in cases:
        record = result.records[0]
        case = f"{record.dtype}-{record.variant}-width{record.width}".replace(",", "-").replace("=", "")
        for kernel in dict.fromkeys(trial.kernel for trial in result.trials if trial.time_us):
            path = output / slug(record.gpu) / slug(name) / f"{slug(f'{kernel}-{case}')}.json"
            caches[path] = _text(record, [trial for trial in result.trials if trial.kernel == kernel])
    if not caches:
        raise ValueError(f"{results} has no trial with a time: finish its campaign first")
    for path, text in caches.items():
        with replacing(path) as scratch:
            scratch.write_text(text)
    return list(caches)


def _text(record: Record, trials: Sequence[Trial]) -> str:
    sizes = (
        [name for name in record.features if name not in GPU_VARIABLES]
        if record.is_of_arrays
        else ("rows", "cols", "nnz")
    )
    return cache_text(trials, record.gpu, [int(record.features[name]) for name in sizes])
