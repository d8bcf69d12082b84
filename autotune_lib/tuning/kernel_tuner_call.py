"""Calls `tune_kernel` on exactly a given list of configurations, live or in simulation mode."""

import contextlib
import random
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from unittest import mock

import kernel_tuner
import numpy as np
from kernel_tuner.searchspace import Searchspace

from autotune_lib.specs.expressions import number_of
from autotune_lib.specs.space import Configuration
from autotune_lib.tuning.strategy import NAME, Walk
from autotune_lib.tuning.trial_cache import for_tuner

_FIRST_SAMPLES = 20


def _numbers(configuration: Mapping[str, Any], names: Iterable[str]) -> tuple[float, ...]:
    """Kernel Tuner sees only these, since several of its strategies cannot take text."""
    renamed = for_tuner(configuration)
    return tuple(number_of(renamed[name]) for name in names)


def _space_of(configurations: Sequence[Configuration]) -> Searchspace:
    """Built from restrictions, it would go through every combination of the values."""
    names = list(for_tuner(configurations[0]))
    rows = [_numbers(each, names) for each in configurations]
    values = {name: sorted(set(column)) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    entries = {place: dict(zip(names, row, strict=True)) for place, row in enumerate(sorted(rows))}
    return Searchspace(None, None, None, from_cache={"tune_params": values, "cache": entries})


def tune_among(
    configurations: Sequence[Configuration], strategy: str, budget: int, **arguments: Any
) -> list[Configuration]:
    """Returns the configurations that the strategy visited. A budget that covers them all needs no strategy."""
    if strategy == "brute_force" or budget >= len(configurations):
        return _tune(configurations, "brute_force", None, arguments)
    options = {"max_fevals": budget}
    if strategy == "greedy_ils" and _has_a_loner(configurations):
        options["no_improvement"] = 0  # restarts at random, as its walk would fail for want of a neighbour
    if strategy == "bayes_opt":
        options["popsize"] = min(_FIRST_SAMPLES, max(1, budget // 2))  # its own number could be all of the budget
    return _tune(configurations, strategy, options, arguments)


def _has_a_loner(configurations: Sequence[Configuration]) -> bool:
    """Whether one differs from every other in two parameters or more."""
    lines = [[tuple({**each, name: None}.values()) for name in each] for each in configurations]
    counts = Counter(line for own in lines for line in own)
    return any(all(counts[line] == 1 for line in own) for own in lines)


def walk_among(configurations: Sequence[Configuration], walk: Walk, **arguments: Any) -> list[Configuration]:
    """Goes on with a hierarchical search for as long as it wants one of these. Returns those that it visited."""
    return _tune(configurations, NAME, {"walk": walk, "kernel": arguments["kernel_name"]}, arguments)


def _tune(
    configurations: Sequence[Configuration], strategy: str, options: dict[str, Any] | None, arguments: dict[str, Any]
) -> list[Configuration]:
    random.seed(0)
    np.random.seed(0)
    space = _space_of(configurations)
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),  # after an error Kernel Tuner leaves copies of the source in the working directory
        warnings.catch_warnings(action="ignore"),
        mock.patch("kernel_tuner.interface.Searchspace", return_value=space),
    ):
        results, _ = kernel_tuner.tune_kernel(
            tune_params=space.tune_params,
            strategy=strategy,
            strategy_options=options,
            objective_higher_is_better=False,
            iterations=1,
            quiet=True,
            parallel=False,
            **{"objective": "time_us"} | arguments,
        )
    visited = {tuple(result[name] for name in space.tune_params) for result in results if result}
    return [each for each in configurations if _numbers(each, space.tune_params) in visited]
