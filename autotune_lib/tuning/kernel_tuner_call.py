"""Calls `tune_kernel` on exactly a given list of configurations, live or in simulation mode."""

import contextlib
import random
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import kernel_tuner
import numpy as np

from autotune_lib.specs.space import Configuration


class _OneOf:
    """A restriction. Kernel Tuner would run a restriction string as Python, and rewrites lambdas."""

    def __init__(self, configurations: Sequence[Configuration]) -> None:
        self._names = list(configurations[0])
        self._allowed = {tuple(configuration[name] for name in self._names) for configuration in configurations}

    def __call__(self, configuration: Configuration) -> bool:
        return tuple(configuration[name] for name in self._names) in self._allowed


def values_of(configurations: Sequence[Configuration]) -> dict[str, list[int]]:
    return {name: sorted({each[name] for each in configurations}) for name in configurations[0]}


def tune_among(
    configurations: Sequence[Configuration], strategy: str, budget: int, **arguments: Any
) -> list[Configuration]:
    """Returns the configurations that the strategy visited. A budget that covers them all needs no strategy."""
    exhaustive = strategy == "brute_force" or budget >= len(configurations)
    random.seed(0)
    np.random.seed(0)
    # After an error Kernel Tuner leaves copies of the source in the working directory.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results, _ = kernel_tuner.tune_kernel(
            tune_params=values_of(configurations),
            restrictions=_OneOf(configurations),
            strategy="brute_force" if exhaustive else strategy,
            strategy_options=None if exhaustive else {"max_fevals": budget},
            objective="time_us",
            objective_higher_is_better=False,
            iterations=1,
            quiet=True,
            parallel=False,
            **arguments,
        )
    visited = [{name: int(result[name]) for name in configurations[0]} for result in results if result]
    return [configuration for configuration in configurations if configuration in visited]
