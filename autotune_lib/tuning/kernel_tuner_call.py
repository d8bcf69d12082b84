"""Calls `tune_kernel` on exactly a given list of configurations, live or in simulation mode."""

import contextlib
import random
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import kernel_tuner
import numpy as np

from autotune_lib.specs.space import Configuration
from autotune_lib.tuning.strategy import NAME, Walk


def _one_of(configurations: Sequence[Configuration]) -> Callable[..., bool]:
    """A restriction. Kernel Tuner would run a string as Python, and rewrites anonymous functions into strings."""
    names = list(configurations[0])
    allowed = {tuple(configuration[name] for name in names) for configuration in configurations}

    def is_allowed(*in_order: int, **by_name: int) -> bool:
        return (in_order or tuple(by_name[name] for name in names)) in allowed

    return is_allowed


def values_of(configurations: Sequence[Configuration]) -> dict[str, list[int]]:
    return {name: sorted({each[name] for each in configurations}) for name in configurations[0]}


def tune_among(
    configurations: Sequence[Configuration], strategy: str, budget: int, **arguments: Any
) -> list[Configuration]:
    """Returns the configurations that the strategy visited. A budget that covers them all needs no strategy."""
    if strategy == "brute_force" or budget >= len(configurations):
        return _tune(configurations, "brute_force", None, arguments)
    options = {"max_fevals": budget}
    if strategy == "greedy_ils" and _has_a_loner(configurations):
        options["no_improvement"] = 0  # restarts at random, as its walk would fail for want of a neighbour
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
    # After an error Kernel Tuner leaves copies of the source in the working directory.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results, _ = kernel_tuner.tune_kernel(
            tune_params=values_of(configurations),
            restrictions=[_one_of(configurations)],
            strategy=strategy,
            strategy_options=options,
            objective_higher_is_better=False,
            iterations=1,
            quiet=True,
            parallel=False,
            **{"objective": "time_us"} | arguments,
        )
    visited = [{name: int(result[name]) for name in configurations[0]} for result in results if result]
    return [configuration for configuration in configurations if configuration in visited]
