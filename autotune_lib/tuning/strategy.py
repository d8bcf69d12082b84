"""The hierarchical search as Kernel Tuner's strategy `hierarchical`.

`tune_kernel` takes one kernel and one format, while the search spans them all. So the strategy hands back control when
the search turns to another, and the caller goes on with a new call.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kernel_tuner.interface import strategy_map
from kernel_tuner.strategies.common import CostFunc
from kernel_tuner.util import StopCriterionReached

from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.specs.expressions import number_of
from autotune_lib.specs.space import Configuration
from autotune_lib.tuning.trial_cache import for_tuner

NAME = "hierarchical"


class Walk:
    """A search with a budget of trials, and the point that it wants next."""

    def __init__(self, search: HierarchicalSearch, budget: int, first: Sequence[int] = ()) -> None:
        """It begins with the points in `first`."""
        self._search, self._budget, self._first = search, budget, list(first)
        self._point = self._next()

    def _next(self) -> int | None:
        return self._first.pop(0) if self._first else self._search.ask()

    @property
    def wanted(self) -> tuple[str, Configuration] | None:
        if self._point is None:
            return None
        kernel, configuration = self._search.tree.points[self._point]
        return kernel, dict(configuration)

    def tell(self, cost: float | None) -> None:
        """None is a failure."""
        assert self._point is not None
        self._search.tell(self._point, cost or math.inf)
        self._point = self._next() if self._first or len(self._search.times) < self._budget else None

    def skip(self) -> None:
        assert self._point is not None
        self._search.skip(self._point)
        self._point = self._next()


def tune(searchspace: Any, runner: Any, tuning_options: Any) -> list[dict[str, Any]]:
    """Its options are the `walk`, and the `kernel` that this call is for."""
    walk, kernel = (tuning_options.strategy_options[name] for name in ("walk", "kernel"))
    cost = CostFunc(searchspace, tuning_options, runner)
    while (wanted := walk.wanted) and wanted[0] == kernel:
        values = tuple(number_of(for_tuner(wanted[1])[name]) for name in searchspace.tune_params)
        if not searchspace.is_param_config_valid(values):
            break
        with suppress(StopCriterionReached):  # raised once the last of this call's configurations has been measured
            cost(values, check_restrictions=False)
        result = cost.results[-1]
        walk.tell(None if "__error__" in result else result[tuning_options.objective[0]])
    return cost.results


strategy_map[NAME] = sys.modules[__name__]
