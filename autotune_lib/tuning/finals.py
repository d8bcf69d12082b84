"""Times the best of every kernel again, beside the vendor's, through the runtime's own launch path.

The fastest of many quick trials is biased low, so only these fresh times are stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune_lib.gpu.cusparse import Unsupported
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.gpu.timing import CAREFUL, Launch, time_us
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Bound, Candidate
from autotune_lib.ops.sample import Sample, launch_values
from autotune_lib.tuning.results import Trial

_OVERALL_FINALISTS = 5


@dataclass(eq=False)
class Finalist:
    candidate: Candidate
    launch: Launch
    is_right: bool
    time_us: float = 0.0
    energy_uj: float | None = None


def shortlist(trials: Sequence[Trial]) -> list[Candidate]:
    """The fastest few, the fastest of each kernel, and any that no faster trial beats on energy."""
    chosen: list[Trial] = []
    least_energy = float("inf")
    for trial in sorted((t for t in trials if t.time_us is not None), key=lambda t: t.time_us or 0):
        frugal = trial.energy_uj is not None and trial.energy_uj < least_energy
        if len(chosen) < _OVERALL_FINALISTS or frugal or all(other.kernel != trial.kernel for other in chosen):
            chosen.append(trial)
            least_energy = min(least_energy, trial.energy_uj or least_energy)
    return [Candidate(trial.kernel, trial.parameters) for trial in chosen]


def enter(problem: Problem, sample: Sample, candidates: Sequence[Candidate], skipped: list[str]) -> list[Finalist]:
    """Binds and checks each candidate. Those that cannot run are named in `skipped`."""
    finalists = []
    for candidate in candidates:
        try:
            finalists.append(entrant(problem, sample, candidate, problem.bind(candidate)))
        except (Unsuitable, Unsupported) as reason:
            skipped.append(f"{candidate.kernel}: {reason}")
    return finalists


def entrant(problem: Problem, sample: Sample, candidate: Candidate, bound: Bound) -> Finalist:
    operands = launch_values(problem.device, sample.operands)
    sample.spoil()
    bound(problem.device.stream, *operands)
    return Finalist(candidate, lambda stream: bound(stream, *operands), sample.is_right())


def race(problem: Problem, finalists: Sequence[Finalist]) -> list[Finalist]:
    """The finalists with their times, fastest first."""
    times = time_us(problem.device, [finalist.launch for finalist in finalists], problem.device.stream, CAREFUL)
    for finalist, time in zip(finalists, times, strict=True):
        finalist.time_us = time
    return sorted(finalists, key=lambda finalist: finalist.time_us)


def add_energy(problem: Problem, finalists: Sequence[Finalist], sensor: EnergySensor) -> None:
    for finalist in finalists:
        finalist.energy_uj = sensor.energy_uj(problem.device, finalist.launch, problem.device.stream, finalist.time_us)


def worth_keeping(ranked: Sequence[Finalist]) -> list[Finalist]:
    """The fastest of each kernel, and the time/energy front."""
    kept: list[Finalist] = []
    for finalist in ranked:
        energy = finalist.energy_uj
        on_front = energy is not None and all(other.energy_uj is None or energy < other.energy_uj for other in kept)
        if on_front or all(other.candidate.kernel != finalist.candidate.kernel for other in kept):
            kept.append(finalist)
    return kept
