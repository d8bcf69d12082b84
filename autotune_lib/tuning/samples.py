"""The sample on which each configuration of a problem is checked and timed."""

from collections.abc import Callable

from autotune_lib.files import is_disk_full
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.array_samples import ArraySamples
from autotune_lib.ops.sample import Sample
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.parameter_check import launched
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.space import Configuration
from autotune_lib.specs.table import starting_point
from autotune_lib.tuning.journal import Journal, announce, announced
from autotune_lib.tuning.results import summary_of

SampleOf = Callable[[Configuration], Sample]


def samples_of(problem: Problem, journal: Journal) -> SampleOf:
    if problem.has_matrix:
        sample = problem.sample()
        return lambda _: sample
    (spec,), device = problem.specs, problem.device

    def run_default(default: Configuration, sample: Sample) -> Sample:
        """Runs the default as the reference. It is announced as a trial, so that a crash or a hang is written down."""
        outer = announced()
        trial, candidate = journal.begin(spec, default), Candidate(spec.name, default)
        failure = None if trial.is_wrong else trial.failure
        try:
            if not failure:
                return launched(problem, default, sample)
        except (Unsuitable, RuntimeError) as error:
            if is_disk_full(error):
                raise
            failure = summary_of(error)
        finally:
            announce(outer)
        raise ValueError(
            f"{spec.path}: with no reference, results are checked against the default's, "
            f"but the default, {candidate.listed()}, fails: {failure}"
        )

    space = problem.space(spec)
    return ArraySamples(space, problem.operation.slots, device.xp, starting_point(space), run_default).of
