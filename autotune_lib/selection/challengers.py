"""The search behind the online mode: which candidate the application's calls try next. It runs in the background."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from autotune_lib.database.decisions import Decision, Timing
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.verification import bind_verified
from autotune_lib.search.hierarchical import HierarchicalSearch
from autotune_lib.search.tree import model_of, tree_of
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.options import Options
from autotune_lib.selection.race import Race
from autotune_lib.specs.spec import Spec

_LEAST_TRIALS, _MOST_TRIALS = 8, 30  # of our kernels
_LEAST_GAIN = 0.003
_LATER_VENDORS = 2


class Challenger(NamedTuple):
    candidate: Candidate
    bound: Bound


class Challengers:
    def __init__(
        self, problem: Problem, options: Options, timings: Sequence[Timing], specs: Sequence[Spec] = ()
    ) -> None:
        """`timings` are those of an earlier process. `specs` narrows the search to those kernels, with no vendor."""
        self.race = Race(problem, timings)
        self._problem, self._is_narrowed = problem, bool(specs)
        self._estimate = Estimate(problem, options, specs, is_whole=True)
        self._uploaded: Problem | None = None

    @cached_property
    def _search(self) -> HierarchicalSearch:
        tables = self._estimate.tables
        return HierarchicalSearch(tree_of(tables), model_of(tables, self._estimate.predictor.times_us))

    def next(self, serving: Candidate) -> Challenger | Decision | None:
        """Stores the progress. Returns one more candidate, ready to launch, or at the end the decision if any."""
        with self._problem.device.setup():
            # Only the upload lasts from one trial to the next, with the row orders that were found for it.
            problem = self._uploaded or self._problem.on(self._problem.device_matrix.for_trials(keeps_formats=False))
            challenger = self._bind_next(problem, serving)
            self._uploaded = problem if challenger else None
        if not self.race.timed():
            return challenger
        decision = self.race.store("unfinished" if challenger else "online")
        return challenger or decision

    def _bind_next(self, problem: Problem, serving: Candidate) -> Challenger | None:
        for candidate in self._candidates():
            if candidate != serving and not self.race.timing_of(candidate):
                with self.race.trying(candidate):
                    return Challenger(candidate, bind_verified(problem, candidate))
                self._estimate.refuse(candidate)
        return None

    def _candidates(self) -> Iterator[Candidate]:
        """Yields the candidates in the order of trial.

        The vendor's most promising algorithm comes first, so that ours are compared with it from the start.
        """
        vendors = iter([] if self._is_narrowed else self._estimate.vendors())
        for vendor in vendors:
            yield vendor
            if not self.race.has_failed(vendor):
                break
        if composite := self._estimate.composite():
            yield composite.candidate
        if self._estimate.tables:
            yield from self._searched()
        yield from itertools.islice(vendors, _LATER_VENDORS)

    def _searched(self) -> Iterator[Candidate]:
        """Yields the hierarchical search's proposals, until it expects too little gain."""
        search = self._search
        for each in self.race.timings:
            if (point := search.tree.find(each.kernel, each.parameters)) is not None and point not in search.times:
                search.tell(point, each.time_us or math.inf)
        trials = sum(map(math.isfinite, search.times.values()))
        while trials < _MOST_TRIALS and (point := search.ask()) is not None:
            if trials >= _LEAST_TRIALS and search.best_expected_gain() < _LEAST_GAIN:
                return
            name, configuration = search.tree.points[point]
            candidate = Candidate(name, dict(configuration))
            if not self._estimate.is_refused(candidate):
                yield candidate
            search.skip(point)
