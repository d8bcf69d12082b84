"""Checks a configuration against a reference that is too slow for the tuned sizes, at the spec's `check_sizes`."""

from functools import cached_property

from autotune_lib.matrix.dtypes import EPSILON
from autotune_lib.ops.array_inputs import perturbed
from autotune_lib.ops.array_reference import run_reference
from autotune_lib.ops.array_samples import UncheckableResult
from autotune_lib.ops.sample import Sample
from autotune_lib.programs.parameter_check import launched
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration

_NUDGE = 16  # in units of the dtype's precision: about as much as another order of the sums changes


class SmallCheck:
    """Use it inside `device.setup`."""

    def __init__(self, problem: Problem, spec: ArraySpec) -> None:
        self._device, self._dtype, self._spec = problem.device, problem.case.dtype, spec

    @cached_property
    def _samples(self) -> list[tuple[Problem, Sample]]:
        found = []
        for sizes in self._spec.file.check_sizes:
            problem = Problem.of_arrays(self._device, self._spec, self._dtype, sizes)
            try:
                sample = problem.sample()
            except UncheckableResult:
                continue
            found += [(problem, sample)] * self._is_stable(problem, sample)
        return found

    @property
    def sizes(self) -> list[str]:
        """Those at which the reference gives numbers that rounding does not upset."""
        return [problem.fingerprint for problem, _ in self._samples]

    def _is_stable(self, problem: Problem, sample: Sample) -> bool:
        """Whether the reference passes its own check on inputs that differ in their last digits."""
        file, sizes = self._spec.file, {name: int(each) for name, each in problem.features.items()}
        given = dict(zip(problem.operation.slots, sample.operands, strict=True))
        share = _NUDGE * float(EPSILON[self._dtype])
        inputs = {name: perturbed(each, each.dtype.name, share, name) for name, each in given.items()}
        for name, result in run_reference(
            self._spec, self._device.xp, sizes | inputs, shapes_of(file, sizes, {})
        ).items():
            sample.results[name].array[...] = result
        return not sample.mistake()

    def mistake(self, configuration: Configuration) -> str | None:
        for problem, sample in self._samples:
            sample.poison_outputs()
            if problem.space(self._spec).is_legal(configuration) and (
                found := launched(problem, configuration, sample).mistake()
            ):
                return f"at {problem.fingerprint}: {found}"
        return None
