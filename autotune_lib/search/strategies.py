"""Counts the trials that a strategy needs on a recorded space: ours, Kernel Tuner's or OpenTuner."""

import contextlib
import io
import math
import random
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.search.recorded import Reached, Recorded, TrialCounter
from autotune_lib.search.tree import Model

Run = Callable[[TrialCounter, int], None]  # searches with a seed, until the counter stops it or it gives up
_IDLE_CALLS, _IDLE_RESTARTS = 300, 20
_OPTIONS = {"bayes_opt": {"max_fevals": 300}}  # it would start afresh after 100, and slows down with every trial


def evaluations(recorded: Recorded, run: Run, seeds: int) -> list[float]:
    """For each seed, the trials until one is near the optimum. A strategy that ends sooner is started again."""
    counts: list[float] = []
    for seed in range(seeds):
        counter, starts, idle = TrialCounter(recorded), 0, 0
        try:
            while idle < _IDLE_RESTARTS:
                before = len(counter.tried)
                run(counter, seed + starts * 1_000_003)
                starts, idle = starts + 1, 0 if len(counter.tried) > before else idle + 1
            counts.append(math.inf)
        except Reached:
            counts.append(len(counter.tried))
    return counts


def strategy_named(recorded: Recorded, strategy: str) -> Run:
    if strategy == "hierarchical":
        return hierarchical(recorded)
    if strategy == "opentuner":
        try:
            from autotune_lib.search.open_tuner import run_opentuner
        except ImportError:
            raise ValueError("the strategy opentuner needs `pip install opentuner`") from None
        return partial(run_opentuner, recorded.tree)
    return _kernel_tuners(recorded.flattened(), strategy)


def hierarchical(recorded: Recorded, model: Model | None = None) -> Run:
    def run(counter: TrialCounter, seed: int) -> None:
        search = HierarchicalSearch(recorded.tree, model, seed)
        while (point := search.ask()) is not None:
            search.tell(point, counter(point))

    return run


def _kernel_tuners(recorded: Recorded, strategy: str) -> Run:
    """Kernel Tuner's own strategy code, on a space that is built once and holds exactly the recorded configurations."""
    from kernel_tuner import util
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace

    if strategy not in strategy_map:
        known = ", ".join(sorted({"hierarchical", "opentuner", *strategy_map}))
        raise ValueError(f"`{strategy}` is not a strategy: choose from {known}")
    (family,) = recorded.tree.families
    names = list(family.configurations[0])
    numbers = {tuple(each.values()): number for number, each in enumerate(family.configurations)}
    values = {
        name: sorted({key[axis] for key in numbers}, key=str if name in family.nominal else None)
        for axis, name in enumerate(names)
    }
    cache = {"tune_params": values, "cache": dict(enumerate(family.configurations))}
    space = Searchspace(None, None, None, from_cache=cache)

    class Runner:
        dev = SimpleNamespace(max_threads=math.inf)

        def __init__(self, counter: TrialCounter) -> None:
            self._counter, self._idle = counter, 0

        def add_strategy_time(self, seconds: float) -> None:
            pass

        def run(self, keys: Iterable[tuple[Any, ...]], options: Any) -> list[dict[str, Any]]:
            results, before = [], len(self._counter.tried)
            for key in keys:
                number = numbers.get(tuple(key))
                time = math.inf if number is None else self._counter(number)
                outcome = {"time": time} if math.isfinite(time) else {"__error__": util.RuntimeFailedConfig()}
                results.append(dict(zip(names, key, strict=True)) | outcome)
            self._idle = self._idle + 1 if len(self._counter.tried) == before else 0
            options.budget.num_fevals = space.size if self._idle > _IDLE_CALLS else len(self._counter.tried)
            return results

    def run(counter: TrialCounter, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        options = Options(tune_params=values, objective=["time"], objective_higher_is_better=[False], verbose=False)
        options.update(strategy_options=Options(_OPTIONS.get(strategy, {})))
        options.update(restrictions=[], budget=util.TuningBudget(None, space.size))
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            try:
                strategy_map[strategy].tune(space, Runner(counter), options)
            except util.StopCriterionReached:
                return
            except (Reached, MemoryError):
                raise
            except Exception as error:
                raise ValueError(f"Kernel Tuner's {strategy} failed on this space: {error!r}") from error

    return run
