"""Ranks the candidates of a problem without running any."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from autotune_lib.database.records import Record
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.selection import lookups
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.cost_model import is_long, overflows_cache
from autotune_lib.selection.options import Options
from autotune_lib.selection.prediction import Prediction, Predictor, has_two_families
from autotune_lib.selection.reordering import HANDICAP, may_have_communities, uses_communities
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.space import Space
from autotune_lib.specs.spec import Spec
from autotune_lib.specs.table import Table, is_ruled_out, worth_trying

_DIVERSITY = 0.05  # the logarithm of the penalty on configurations that resemble one already picked
# Assumed times, as multiples of the most general kernel's, if no neighbour has a record.
_VENDOR, _COMPOSITE = 2.0, 1.3
_WIDER = 2
_COMPOSITE_HANDICAP = 1.03  # a composite's records have tuned steps, but here the steps are only estimated


def _estimated(candidate: Candidate, time_us: float) -> Choice:
    return Choice(candidate, Basis.ESTIMATE, time_us=time_us)


class Estimate:
    def __init__(
        self,
        problem: Problem,
        options: Options,
        specs: Sequence[Spec] = (),
        is_whole: bool = False,
        may_order: bool = False,
    ) -> None:
        """`specs` limits the kernels. By default a user's are left out, since only a record shows one to be right.

        A shortlist of configurations is scored. With `is_whole`, as for a search, all that are worth trying are scored,
        and the rows may be clustered. Ordering them by communities needs `is_whole`, `may_order` or a long call.
        """
        self._problem, self._options, self._is_whole = problem, options, is_whole
        self._given_specs, self._is_order_allowed = specs, may_order or is_whole
        self._refused: list[tuple[str, dict[str, int]]] = []

    @cached_property
    def _specs(self) -> Sequence[Spec]:
        return self._given_specs or [spec for spec in self._problem.specs if spec.is_shipped]

    @cached_property
    def is_long(self) -> bool:
        return self._problem.has_matrix and is_long(self._problem)

    @cached_property
    def _may_order(self) -> bool:
        return self._is_order_allowed or self.is_long

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self._problem.device.gpu, lookups.neighbours(self._problem, self._options))

    @cached_property
    def tables(self) -> list[Table]:
        predictor = self.predictor
        known = (spec for spec in self._specs if not spec.file.cost.needs_record or predictor.support(spec.name))
        spaces = (space for space in map(self._problem.space, known) if space.takes_input())
        wanted = (space for space in spaces if self._is_whole or predictor.is_competitive(space))
        tables = (self._table(space) for space in wanted if not is_ruled_out(space))
        return [table for table in tables if len(table)]

    def _table(self, space: Space) -> Table:
        condition, may_reorder = space.spec.file.cost.reorders, self._may_reorder(space.spec)
        is_whole = self._is_whole or (may_reorder and uses_communities(space.spec))
        table = worth_trying(space, () if is_whole else self.predictor.likely_values(space))
        return table if may_reorder or condition == "0" else table.where(f"not ({condition})")

    def _may_reorder(self, spec: Spec) -> bool:
        """Allows reordering only if it won on a similar matrix or, for communities, if the gathers overflow L2."""
        if not uses_communities(spec):
            return self._is_whole and self.predictor.has_reordered(spec.name)
        if not (self.predictor.has_reordered(spec.name) or overflows_cache(self._problem)):
            return False
        # A kernel that always reorders is meant for matrices so large that its format costs more than the order.
        return not has_two_families(spec) or (self._may_order and may_have_communities(self._problem))

    @cached_property
    def may_use_communities(self) -> bool:
        """Whether any candidate would order the rows by communities. It needs no prediction of times."""
        spaces = (self._problem.space(spec) for spec in self._specs if uses_communities(spec))
        is_tried = (
            self._may_reorder(each.spec) and len(worth_trying(each).where(each.spec.file.cost.reorders))
            for each in spaces
        )
        return any(is_tried) or any(step.may_use_communities for step in self.steps.values())

    @cached_property
    def _predictions(self) -> list[Prediction]:
        return [self.predictor.predict(table) for table in self.tables]

    @cached_property
    def general_us(self) -> float:
        """The most general kernel's time without reordering. Composite and vendor times are multiples of it."""
        if not self.tables:
            return 1
        times, reorders = self._predictions[int(np.argmax([table.space.spec.generality for table in self.tables]))]
        unordered = times[~reorders]
        return float((unordered if len(unordered) else times).min())

    @cached_property
    def steps(self) -> dict[str, "Estimate"]:
        return {
            name: Estimate(step, self._options, (), self._is_whole, self._may_order)
            for name, step in self._problem.steps.items()
        }

    def refuse(self, candidate: Candidate) -> None:
        """Notes that the candidate's format does not suit the matrix, so that others with that format are skipped."""
        if self._problem.has_matrix and candidate.kernel in catalogue():
            self._refused.append(self._format(candidate))

    def is_refused(self, candidate: Candidate) -> bool:
        return bool(self._refused) and candidate.kernel in catalogue() and self._format(candidate) in self._refused

    def _format(self, candidate: Candidate) -> tuple[str, dict[str, int]]:
        return candidate.kernel, self._problem.space(catalogue()[candidate.kernel]).settings(candidate.parameters)

    def kernels(self, may_reorder: bool = True) -> Iterator[Choice]:
        """Our kernels' configurations, the fastest first. One that is much like an earlier one is moved back."""
        handicap = HANDICAP if may_reorder else np.inf
        scores = [np.log(times * np.where(reorders, handicap, 1)) for times, reorders in self._predictions]
        for _ in range(sum(np.isfinite(each).sum() for each in scores)):
            family = int(np.argmin([each.min() for each in scores]))
            table, index = self.tables[family], int(scores[family].argmin())
            candidate, scores[family][index] = Candidate(table.space.spec.name, table[index]), np.inf
            if not self.is_refused(candidate):
                yield _estimated(candidate, float(self._predictions[family].times_us[index]))
                apart = np.abs(table.ranks - table.ranks[index]).sum(axis=1)
                scores[family] += _DIVERSITY * (0.5 + np.exp(1.0 - apart))

    def step_kernels(self, name: str) -> Iterator[Candidate]:
        candidates = (each.candidate for each in self.steps[name].kernels())
        return (each for each in candidates if self._problem.takes_as_step(name, each))

    def composite(self) -> Choice | None:
        picks = {name: next(self.step_kernels(name), None) for name in self.steps}
        steps = {name: pick for name, pick in picks.items() if pick}
        if not steps or len(steps) < len(picks):
            return None
        return _estimated(Candidate.composite(f"{self._problem.case.op}_pipeline", steps), self._composite_us)

    @cached_property
    def _composite_us(self) -> float:
        """Its time beside the fused kernel's holds only near the tuned widths. Beyond those, its steps add up."""
        if self._problem.case.width > _WIDER * max(
            (each.width for each in self.predictor.nearby_winners), default=np.inf
        ):
            return sum(step.general_us for step in self.steps.values())
        ratio = self.predictor.over_general([f"{self._problem.case.op}_pipeline"], _COMPOSITE, self._could_match)
        return self.general_us * ratio * _COMPOSITE_HANDICAP

    def _could_match(self, composite: Record) -> bool:
        """Whether a composite's record counts here: all its kernels must be able to take this case."""
        steps = composite.parameters.values()
        return all(isinstance(step, dict) and step.get("kernel") in self._step_names for step in steps)

    @cached_property
    def _step_names(self) -> list[str]:
        steps = self._problem.steps.values()
        return [spec.name for step in steps for spec in step.specs if step.space(spec).takes_input()]

    @cached_property
    def vendor_names(self) -> list[str]:
        """The vendor's exact algorithms. The one that most neighbours found fastest comes first."""
        names = self._problem.exact_vendors
        return sorted(names, key=lambda name: -self.predictor.support(name))

    @cached_property
    def knows_the_vendor(self) -> bool:
        """Whether one of the nearest records was raced against this version of cuSPARSE."""
        return any(each.knows_the_vendor for each in self.predictor.nearby_winners)

    @cached_property
    def vendor_us(self) -> float | None:
        """The time of the vendor's best algorithm, whichever that is on each neighbour."""
        if not self.vendor_names:
            return None

        def counts(record: Record) -> bool:
            return not self.knows_the_vendor or record.knows_the_vendor

        return self.general_us * self.predictor.over_general(self.vendor_names, _VENDOR, counts)

    def vendors(self) -> Iterator[Candidate]:
        if not self.steps:
            yield from map(Candidate, self.vendor_names)
        elif self.vendor_names and (ours := self.composite()):
            # A step for which the vendor has no kernel uses ours.
            parts = ours.candidate.steps()
            choices = {name: [*step.vendors()] or [parts[name]] for name, step in self.steps.items()}
            for rank in range(max(map(len, choices.values()))):
                picks = {name: each[min(rank, len(each) - 1)] for name, each in choices.items()}
                yield Candidate.composite(self.vendor_names[0], picks)

    def choices(self) -> Iterator[Choice]:
        """Yields the estimated choices, fastest first, or nothing if there is no record to estimate from."""
        if not self.predictor.neighbours:
            return
        near = self.predictor.neighbours[0].subject.records[0]
        why = f"the fastest, by the cost model and the nearest records, such as {near.matrix}'s on the {near.gpu}"
        vendor, vendor_us = (
            (self.vendor_names[0], self.vendor_us) if self.vendor_us and self.knows_the_vendor else (None, None)
        )
        for each in self._ranked(vendor_us):
            yield Choice(each.candidate, Basis.ESTIMATE, why, each.time_us, vendor, vendor_us)

    def _ranked(self, vendor_us: float | None) -> Iterator[Choice]:
        """Yields our kernels, preceded by the vendor and the composite if those are predicted to beat them all."""
        leading = []
        least_us = min((each.times_us.min() for each in self._predictions), default=np.inf)
        if self._problem.steps and self._composite_us < least_us and (composite := self.composite()):
            leading.append(composite)
        if vendor_us and vendor_us < least_us:
            leading += [_estimated(vendor, vendor_us) for vendor in list(self.vendors())[:1]]
        yield from sorted(leading, key=lambda each: each.time_us or 0)
        yield from self.kernels()
