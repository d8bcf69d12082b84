"""Calls `tune_kernel` on exactly a given list of configurations, live or in simulation mode.

Kernel Tuner takes neither a ready search space nor a back end. It does take a strategy object, and hands that the
runner and the options of the one call. `_Strategy` puts our space and back end into those, so no other call sees them.
"""

import contextlib
import math
import random
import tempfile
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import kernel_tuner
import numpy as np
from kernel_tuner.interface import strategy_map
from kernel_tuner.searchspace import Searchspace
from kernel_tuner.strategies.common import CostFunc
from kernel_tuner.util import StopCriterionReached, TuningBudget

from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.specs.expressions import number_of
from autotune_lib.specs.space import Configuration
from autotune_lib.tuning.trial_cache import for_tuner

_Results = list[dict[str, Any]]
_Search = Callable[[Searchspace, Any, Any], _Results]  # a strategy's `tune`, which also takes the runner and options

_FIRST_SAMPLES = 20
# Kernel Tuner's strategies draw from the global random generators, and a call changes the working directory.
_ONE_CALL_AT_A_TIME = threading.Lock()


@dataclass(eq=False)
class _Strategy:
    search: _Search
    space: Searchspace
    backend_around: Callable[[Any], Any] | None  # makes our back end from the one that Kernel Tuner has opened

    def tune(self, _placeholder: Searchspace, runner: Any, options: Any) -> _Results:
        if self.backend_around:
            runner.dev.dev = self.backend_around(runner.dev.dev)
        budget = TuningBudget(None, options.get("max_fevals", self.space.size))
        options.update(tune_params=self.space.tune_params, budget=budget)
        options.restrictions = []
        return self.search(self.space, runner, options)


class HierarchicalStrategy:
    """The hierarchical search with a budget of trials, as a strategy that lasts for several calls of `tune_kernel`.

    A call takes one kernel and one format, while the search spans them all. So `tune` returns when the search wants
    another, and the caller goes on with a new call.
    """

    def __init__(self, search: HierarchicalSearch, budget: int, first: Sequence[int] = ()) -> None:
        """It begins with the points in `first`."""
        self._search, self._budget, self._first = search, budget, list(first)
        self._point = self._next()

    def _next(self) -> int | None:
        return self._first.pop(0) if self._first else self._search.ask()

    @property
    def wanted(self) -> tuple[str, Configuration] | None:
        """The kernel and configuration to try next, or None at the end."""
        if self._point is None:
            return None
        kernel, configuration = self._search.tree.points[self._point]
        return kernel, dict(configuration)

    def tell(self, cost: float | None) -> None:
        """Gives the result of the wanted configuration. None is a failure."""
        assert self._point is not None
        self._search.tell(self._point, cost or math.inf)
        self._point = self._next() if self._first or len(self._search.times) < self._budget else None

    def skip(self) -> None:
        """Leaves the wanted configuration out, at no cost to the budget."""
        assert self._point is not None
        self._search.skip(self._point)
        self._point = self._next()

    def tune_among(self, configurations: Sequence[Configuration], **arguments: Any) -> list[Configuration]:
        """Goes on for as long as the search wants one of these. Returns those that it visited."""

        def tune(space: Searchspace, runner: Any, options: Any) -> _Results:
            cost = CostFunc(space, options, runner)
            while (wanted := self.wanted) and wanted[0] == arguments["kernel_name"]:
                if not space.is_param_config_valid(values := _numbers(wanted[1], space.tune_params)):
                    break
                with contextlib.suppress(StopCriterionReached):  # raised after the last of this call's configurations
                    cost(values, check_restrictions=False)
                result = cost.results[-1]
                self.tell(None if "__error__" in result else result[options.objective[0]])
            return cost.results

        return _tune(configurations, tune, **arguments)


def tune_among(
    configurations: Sequence[Configuration], strategy: str, budget: int, **arguments: Any
) -> list[Configuration]:
    """Returns those that Kernel Tuner's strategy of this name visited. A budget that covers them all needs none."""
    if strategy == "brute_force" or budget >= len(configurations):
        return _tune(configurations, strategy_map["brute_force"].tune, **arguments)
    options = {"max_fevals": budget}
    if strategy == "greedy_ils" and _has_isolated_point(configurations):
        options["no_improvement"] = 0  # restarts at random, as its walk would fail for want of a neighbour
    if strategy == "bayes_opt":
        options["popsize"] = min(_FIRST_SAMPLES, max(1, budget // 2))  # its own number could be all of the budget
    return _tune(configurations, strategy_map[strategy].tune, strategy_options=options, **arguments)


def _has_isolated_point(configurations: Sequence[Configuration]) -> bool:
    """Whether one differs from every other in two parameters or more."""
    lines = [[tuple({**each, name: None}.values()) for name in each] for each in configurations]
    counts = Counter(line for own in lines for line in own)
    return any(all(counts[line] == 1 for line in own) for own in lines)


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


def _tune(
    configurations: Sequence[Configuration],
    search: _Search,
    backend_around: Callable[[Any], Any] | None = None,
    **arguments: Any,
) -> list[Configuration]:
    space = _space_of(configurations)
    with (
        _ONE_CALL_AT_A_TIME,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),  # after an error Kernel Tuner leaves copies of the source in the working directory
        warnings.catch_warnings(action="ignore"),
    ):
        random.seed(0)
        np.random.seed(0)
        results, _ = kernel_tuner.tune_kernel(
            tune_params={name: [1] for name in space.tune_params},  # for the placeholder, which is quick to build
            strategy=_Strategy(search, space, backend_around),
            objective_higher_is_better=False,
            iterations=1,
            quiet=True,
            parallel=False,
            **{"objective": "time_us"} | arguments,
        )
    visited = {tuple(result[name] for name in space.tune_params) for result in results if result}
    return [each for each in configurations if _numbers(each, space.tune_params) in visited]
