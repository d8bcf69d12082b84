"""Ranks the candidates of a problem without running any."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autotune_lib.database.records import Record
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Candidate
from autotune_lib.runtime import knowledge
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.prediction import Predictor
from autotune_lib.runtime.reordering import reorders
from autotune_lib.specs.spec import Spec, catalogue, specs_for
from autotune_lib.specs.table import Table, worth_trying

_REPULSION = 0.05  # the logarithm of the handicap that a candidate puts on those like it
# Times over the most general kernel's, where no neighbour has a record.
_VENDOR, _PIPELINE = 2.0, 1.3
_PIPELINE_HANDICAP = 1.03  # its records are of tuned stages, and these are estimated


class Guess(NamedTuple):
    candidate: Candidate
    time_us: float


def defaults(problem: Problem) -> Iterator[tuple[Candidate, str]]:
    """The kernels that serve this structure when nothing is known, each with the rule that says so."""
    specs = specs_for(problem.case.op, problem.case.dtype)
    rules = [(spec.file.untuned, spec) for spec in specs if spec.file.untuned]
    for rule, spec in sorted(rules, key=lambda pair: pair[0].rank):
        space = problem.space(spec)
        if space.serves_untuned() and space.is_legal(configuration := space.default()):
            yield Candidate(spec.name, configuration), rule.when


class Estimate:
    def __init__(
        self, problem: Problem, options: Options, specs: Sequence[Spec] = (), may_reorder: bool = False
    ) -> None:
        """`specs` narrows it to those kernels. `may_reorder` says that clustering the rows was asked for or earned."""
        self._problem, self._options, self._may_reorder = problem, options, may_reorder
        self._specs = specs or specs_for(problem.case.op, problem.case.dtype)
        self._refused: list[tuple[str, dict[str, int]]] = []

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self._problem.device.gpu, knowledge.neighbours(self._problem, self._options))

    @cached_property
    def tables(self) -> list[Table]:
        known = (spec for spec in self._specs if not spec.file.cost.needs_record or self.predictor.support(spec.name))
        return [table for spec in known if len(table := self._affordable(spec))]

    def _affordable(self, spec: Spec) -> Table:
        """Reordering is dear, so it must also have been this kernel's best on a similar matrix."""
        table, condition = worth_trying(self._problem.space(spec)), spec.file.cost.reorders
        has_paid = self._may_reorder and any(reorders(each.candidate) for each in self.predictor.records(spec.name))
        return table if has_paid or condition == "0" else table.where(f"not ({condition})")

    @cached_property
    def _times_us(self) -> list[np.ndarray]:
        return [self.predictor.times_us(table) for table in self.tables]

    @cached_property
    def general_us(self) -> float:
        """The time of the most general kernel, which that of pipelines and the vendor is counted from."""
        levels = zip((table.space.spec.generality for table in self.tables), map(np.min, self._times_us), strict=True)
        return float(max(levels, default=(0, 1))[1])

    @cached_property
    def stages(self) -> dict[str, "Estimate"]:
        return {
            name: Estimate(stage, self._options, (), self._may_reorder)
            for name, stage in self._problem.stages().items()
        }

    def refuse(self, candidate: Candidate) -> None:
        """Says that its format does not suit the matrix, so that the others with that format are passed over."""
        if candidate.kernel in catalogue():
            self._refused.append(self._format(candidate))

    def is_refused(self, candidate: Candidate) -> bool:
        return bool(self._refused) and candidate.kernel in catalogue() and self._format(candidate) in self._refused

    def _format(self, candidate: Candidate) -> tuple[str, dict[str, int]]:
        return candidate.kernel, self._problem.space(catalogue()[candidate.kernel]).settings(candidate.parameters)

    def kernels(self, varied: bool = True) -> Iterator[Guess]:
        """The fastest first. If `varied`, one that is much like an earlier one comes later."""
        scores = [np.log(times) for times in self._times_us]
        for _ in range(sum(map(len, scores))):
            family = int(np.argmin([each.min() for each in scores]))
            table, index = self.tables[family], int(scores[family].argmin())
            candidate, scores[family][index] = Candidate(table.space.spec.name, table[index]), np.inf
            if not self.is_refused(candidate):
                yield Guess(candidate, float(self._times_us[family][index]))
                if varied:
                    steps = np.abs(table.ranks - table.ranks[index]).sum(axis=1)
                    scores[family] += _REPULSION * (0.5 + np.exp(1.0 - steps))

    def pipeline(self) -> Guess | None:
        picks = {name: next(stage.kernels(), None) for name, stage in self.stages.items()}
        stages = {name: pick.candidate for name, pick in picks.items() if pick}
        if not stages or len(stages) < len(picks):
            return None
        return Guess(Candidate.pipeline(f"{self._problem.case.op}_pipeline", stages), self._pipeline_us)

    @cached_property
    def _pipeline_us(self) -> float:
        ratio = self.predictor.over_general(f"{self._problem.case.op}_pipeline", _PIPELINE, self._could_match)
        return self.general_us * ratio * _PIPELINE_HANDICAP

    def _could_match(self, pipeline: Record) -> bool:
        """One with a kernel that cannot take this case, as tiles cannot take float32, says nothing of it."""
        stages = pipeline.parameters.values()
        return all(isinstance(stage, dict) and stage.get("kernel") in self._stage_kernels for stage in stages)

    @cached_property
    def _stage_kernels(self) -> list[str]:
        stages = self._problem.stages().values()
        return [spec.name for stage in stages for spec in stage.specs if stage.space(spec).takes_input()]

    @cached_property
    def vendor_names(self) -> list[str]:
        """The one that most neighbours found fastest comes first."""
        names = self._problem.operation.exact_vendors(self._problem.case)
        return sorted(names, key=lambda name: -self.predictor.support(name))

    def vendor_us(self, name: str) -> float:
        return self.general_us * self.predictor.over_general(name, _VENDOR)

    def vendors(self) -> Iterator[Candidate]:
        if not self.stages:
            yield from map(Candidate, self.vendor_names)
        elif self.vendor_names and (ours := self.pipeline()):
            # Ours fills in where the vendor has no kernel.
            parts = ours.candidate.stages()
            choices = {name: [*stage.vendors()] or [parts[name]] for name, stage in self.stages.items()}
            for rank in range(max(map(len, choices.values()))):
                picks = {name: each[min(rank, len(each) - 1)] for name, each in choices.items()}
                yield Candidate.pipeline(self.vendor_names[0], picks)

    def ranked(self) -> Iterator[Guess]:
        """The kernels, behind the vendor and the pipeline if those promise more than any."""
        leading = []
        least_us = min(map(np.min, self._times_us), default=np.inf)
        if self._problem.operation.stage_names and self._pipeline_us < least_us and (pipeline := self.pipeline()):
            leading.append(pipeline)
        if self.vendor_names and (vendor_us := self.vendor_us(self.vendor_names[0])) < least_us:
            leading += [Guess(vendor, vendor_us) for vendor in list(self.vendors())[:1]]
        yield from sorted(leading, key=lambda guess: guess.time_us)
        yield from self.kernels()
