"""Checks a configuration against a reference that is too slow for the tuned sizes, at the spec's `check_sizes`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from autotune_lib.matrix.dtypes import EPSILON
from autotune_lib.ops.array_inputs import perturbed
from autotune_lib.ops.array_reference import run_reference
from autotune_lib.ops.array_samples import UncheckableResult
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.ops.tolerance import finite_sizes
from autotune_lib.programs.parameter_check import launched
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration

_NUDGE = 16  # in units of the dtype's precision: about as much as another order of the sums changes
_SLACK, _MOST_SHARE = 16, 0.01  # a result may be off by so many times its movement, up to this share of its largest


class SmallCheck:
    """Use it inside `device.setup`."""

    def __init__(self, problem: Problem, spec: ArraySpec) -> None:
        self._device, self._dtype, self._spec = problem.device, problem.case.dtype, spec

    @cached_property
    def _samples(self) -> list[tuple[Problem, Sample]]:
        found = (self._sample(sizes, self._dtype) for sizes in self._spec.file.check_sizes)
        return [each for each in found if each and not self._lacks_digits(*each)]

    @property
    def sizes(self) -> list[str]:
        """Those at which the reference gives numbers that rounding does not upset."""
        return [problem.fingerprint for problem, _ in self._samples]

    def _sample(self, sizes: Mapping[str, int], dtype: str) -> tuple[Problem, Sample] | None:
        """Its tolerances allow for how far the reference moves on inputs that differ in their last digits."""
        problem = Problem.of_arrays(self._device, self._spec, dtype, sizes)
        try:
            sample = problem.sample()
        except UncheckableResult:
            return None
        given, share = zip(problem.operation.slots, sample.operands, strict=True), _NUDGE * float(EPSILON[dtype])
        inputs = {name: perturbed(each, each.dtype.name, share, name, keeps_whole=False) for name, each in given}
        moved = run_reference(self._spec, self._device.xp, {**sizes, **inputs}, shapes_of(self._spec.file, sizes, {}))
        results = dict(sample.results)
        for name, each in sample.results.items():
            if each.tolerance is None:
                if (moved[name] != each.expected).any():
                    return None
                continue
            with np.errstate(invalid="ignore"):
                slack = _SLACK * float(finite_sizes(moved[name] - each.expected).max())
            if slack > _MOST_SHARE * finite_sizes(each.expected).max():
                return None
            results[name] = Result(each.array, each.expected, each.tolerance + slack, each.read)
        return problem, replace(sample, results=results)

    def _lacks_digits(self, problem: Problem, sample: Sample) -> bool:
        """Whether a kernel that is meant for float64, and is right in that, strays from the reference in float32."""
        if (self._dtype, self._spec.file.dtypes[0]) != ("float32", "float64") or not self._fails(problem, sample):
            return False
        wider = self._sample({name: int(each) for name, each in problem.features.items()}, "float64")
        return not (wider and self._fails(*wider))

    def _fails(self, problem: Problem, sample: Sample, configuration: Configuration | None = None) -> str | None:
        """What is wrong with a configuration, or else with the default."""
        space = problem.space(self._spec)
        sample.poison_outputs()
        is_legal = space.is_legal(configuration := configuration or space.default())
        return launched(problem, configuration, sample).mistake() if is_legal else None

    def mistake(self, configuration: Configuration) -> str | None:
        for problem, sample in self._samples:
            if found := self._fails(problem, sample, configuration):
                return f"at {problem.fingerprint}: {found}"
        return None
