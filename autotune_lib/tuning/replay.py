"""Runs a strategy on recorded trials, through Kernel Tuner's simulation mode. No GPU is needed."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from autotune_lib.database.records import Record
from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.search.tree import Tree, guess_family
from autotune_lib.specs.space import Configuration
from autotune_lib.tuning.kernel_tuner_call import HierarchicalStrategy, tune_among
from autotune_lib.tuning.results import CaseResult, Trial
from autotune_lib.tuning.settings import Settings
from autotune_lib.tuning.trial_cache import cache_text


def replay(recorded: CaseResult, settings: Settings) -> CaseResult:
    """The recording is the whole search space, so today's specs and sources play no part."""
    started = time.perf_counter()
    by_kernel = defaultdict(list)
    for trial in recorded.trials:
        by_kernel[trial.kernel].append(trial)
    if settings.strategy == "hierarchical":
        visited = _search_hierarchically(by_kernel, settings.max_evaluations)
    else:
        tune = partial(tune_among, strategy=settings.strategy, budget=settings.max_evaluations)
        visited = [trial for trials in by_kernel.values() for trial in _simulate(trials, tune)]

    records = [record for record in recorded.records if record.kernel not in by_kernel]  # the vendor's
    for kernel in by_kernel:
        found = [trial for trial in visited if trial.kernel == kernel and trial.time_us is not None]
        records += _records([record for record in recorded.records if record.kernel == kernel], found)
    records = [record.model_copy(update={"origin": "replayed"}) for record in records]
    changes = {"trials": visited, "records": sorted(records, key=lambda record: record.time_us), "new_trials": 0}
    return recorded.model_copy(update=changes | {"compile_s": 0.0, "tuning_s": time.perf_counter() - started})


def _records(finalists: list[Record], found: list[Trial]) -> list[Record]:
    """The recorded finalists that the strategy reached, or else its best trial, which has only a quick time."""
    reached = [record for record in finalists if any(trial.parameters == record.parameters for trial in found)]
    if reached or not (found and finalists):
        return reached
    best = min(found, key=lambda trial: trial.time_us or 0)
    return [
        finalists[0].model_copy(
            update={name: getattr(best, name) for name in ("parameters", "time_us", "energy_uj", "reading")}
        )
    ]


def _search_hierarchically(by_kernel: Mapping[str, list[Trial]], budget: int) -> list[Trial]:
    families = [guess_family(kernel, [trial.parameters for trial in trials]) for kernel, trials in by_kernel.items()]
    visited: list[Trial] = []
    if families:
        strategy = HierarchicalStrategy(HierarchicalSearch(Tree(families)), budget)
        while wanted := strategy.wanted:
            visited += _simulate(by_kernel[wanted[0]], strategy.tune_among)
    return visited


def _simulate(trials: list[Trial], tune: Callable[..., list[Configuration]]) -> list[Trial]:
    configurations = [trial.parameters for trial in trials]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cache.json"
        path.write_text(cache_text(trials, "recorded", [1]))
        visited = tune(
            configurations,
            kernel_name=trials[0].kernel,
            kernel_source=lambda _: "",
            problem_size=1,
            arguments=[],
            lang="CUDA",
            cache=str(path),
            simulation_mode=True,
        )
    return [trial for trial in trials if trial.parameters in visited]
