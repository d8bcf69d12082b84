"""Times the best of every kernel again, beside the vendor's, through the runtime's own launch path.

The fastest of many quick trials is biased low, so only these fresh times become records.
"""

import dataclasses
import datetime
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import kernel_tuner
from scipy.special import stdtrit

import autotune_lib
from autotune_lib.database.records import Record
from autotune_lib.gpu import cublas, cusparse
from autotune_lib.gpu.energy import EnergySensor
from autotune_lib.gpu.reading import Reading
from autotune_lib.gpu.timing import CAREFUL, Launch, time_us, timer
from autotune_lib.ops.sample import Sample, launch_values
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.verification import mistake_on, own_mistake
from autotune_lib.selection.race import Race
from autotune_lib.selection.reordering import HANDICAP, reorders
from autotune_lib.specs.spec_variables import GPU_VARIABLES, L2_BYTES
from autotune_lib.tuning.in_place import repeatable
from autotune_lib.tuning.results import Trial, slowdowns

_OVERALL_FINALISTS, _ENERGY_FINALISTS = 5, 12
LEAST_GAIN = 1.02  # the same code differs by about this much from one place in memory to another
_TESTED_ROUNDS, _CONFIDENCE = (6, 12, 24, 48), 0.999  # the rounds after which the times are tested


@dataclass(eq=False)
class Finalist:
    candidate: Candidate
    launch: Launch
    mistake: str | None
    sample: Sample  # which the launch reads and writes
    time_us: float = 0.0
    reading: Reading | None = None

    @property
    def is_right(self) -> bool:
        return self.mistake is None

    @property
    def energy_uj(self) -> float | None:
        return self.reading.energy_uj if self.reading else None


def _family(problem: Problem, kernel: str, parameters: dict[str, Any]) -> tuple[str, bool]:
    """A kernel's name and whether it reorders the rows. Each family keeps its own best record."""
    return kernel, problem.has_matrix and reorders(Candidate(kernel, parameters))


def qualifiers(problem: Problem, trials: Sequence[Trial], for_energy: bool = False) -> list[Candidate]:
    """The trials that reach the finals: the fastest few, the fastest of each family, and the time/energy front."""
    chosen: list[Trial] = []
    families = set[tuple[str, bool]]()
    least_energy = float("inf")
    lacks_energy = for_energy and not any(trial.energy_uj for trial in trials)
    fastest = _ENERGY_FINALISTS if lacks_energy else _OVERALL_FINALISTS
    for trial in sorted((t for t in trials if t.time_us is not None), key=lambda t: t.time_us or 0):
        saves_energy = trial.energy_uj is not None and trial.energy_uj < least_energy
        family = _family(problem, trial.kernel, trial.parameters)
        if len(chosen) < fastest or saves_energy or family not in families:
            families.add(family)
            chosen.append(trial)
            least_energy = min(least_energy, trial.energy_uj or least_energy)
    return [Candidate(trial.kernel, trial.parameters) for trial in chosen]


def enter(problem: Problem, sample: Sample, candidates: Sequence[Candidate], skipped: list[str]) -> list[Finalist]:
    """Binds and checks each candidate. Those that cannot run are named in `skipped`."""
    finalists, entries = [], Race(problem, is_offline=True)
    for candidate in candidates:
        with entries.trying(candidate):
            finalists.append(entrant(problem, sample, candidate, problem.bind(candidate)))
    skipped += entries.skipped
    return finalists


def entrant(problem: Problem, sample: Sample, candidate: Candidate, bound: Bound) -> Finalist:
    """Checks a bound candidate on the sample, and makes it ready to be timed."""
    operands = launch_values(problem.device, sample.operands)
    mistake = mistake_on(sample, problem.device, bound)
    if problem.has_matrix and problem.is_users(candidate):
        mistake = mistake or own_mistake(problem, candidate)
    return Finalist(candidate, repeatable(problem, sample, lambda stream: bound(stream, *operands)), mistake, sample)


def race(problem: Problem, finalists: Sequence[Finalist]) -> list[Finalist]:
    """The finalists with their times, fastest first."""
    times = time_us(problem.device, [finalist.launch for finalist in finalists], problem.device.stream, CAREFUL)
    for finalist, time in zip(finalists, times, strict=True):
        finalist.time_us = time
    return sorted(finalists, key=lambda finalist: finalist.time_us)


def without_chance_gains(problem: Problem, raced: Sequence[Finalist], default: Candidate | None) -> list[Finalist]:
    """Lets a configuration beat the default, or a user's sparse kernel beat ours, only by more than the noise.

    The fastest of several is in part the luckiest, so it is timed afresh, alternating with the one that it must beat.
    No other challenger keeps a better time than the winner of that. Takes and returns the finalists fastest first.
    """
    if problem.has_matrix:
        challengers = [each for each in raced if problem.is_users(each.candidate)]
        baseline = next((each for each in raced if each not in challengers), None)
    else:
        baseline = next((each for each in raced if each.candidate == default), None)
        challengers = [each for each in raced if each is not baseline and not each.candidate.is_vendors]
    if baseline and challengers and challengers[0].time_us <= baseline.time_us:
        best = baseline
        if gain := _significant_gain(problem, challengers[0], baseline):
            best = challengers.pop(0)
            best.time_us = baseline.time_us / gain
        for each in challengers:
            each.time_us = max(each.time_us, math.nextafter(best.time_us, math.inf))
    return sorted(raced, key=lambda each: each.time_us)


def _significant_gain(problem: Problem, challenger: Finalist, baseline: Finalist) -> float | None:
    """The speed-up, if Student's test on the logarithms of paired ratios confirms it. Each pair's order is random."""
    device, draws, logs = problem.device, random.Random(0), list[float]()
    timers = {each: timer(device, each.launch, device.stream, CAREFUL) for each in (challenger, baseline)}
    for rounds in _TESTED_ROUNDS:
        while len(logs) < rounds:
            times = {each: timers[each].time_us() for each in draws.sample([*timers], 2)}
            logs.append(math.log(times[baseline] / times[challenger]))
        beyond = statistics.fmean(logs) - math.log(LEAST_GAIN)
        margin = stdtrit(rounds - 1, _CONFIDENCE) * statistics.stdev(logs) / rounds**0.5
        if beyond > margin:
            return max(LEAST_GAIN, math.exp(statistics.median(logs)))
        if beyond < -margin:
            break
    return None


def add_energy(problem: Problem, finalists: Sequence[Finalist], sensor: EnergySensor) -> None:
    for finalist in finalists:
        finalist.reading = sensor.read(problem.device, finalist.launch, problem.device.stream)


def _trials_of_family(problem: Problem, trials: Sequence[Trial], candidate: Candidate) -> list[Trial]:
    family = _family(problem, candidate.kernel, candidate.parameters)
    return [trial for trial in trials if _family(problem, trial.kernel, trial.parameters) == family]


def _worth_keeping(problem: Problem, ranked: Sequence[Finalist]) -> list[Finalist]:
    """The fastest of each family, and the time/energy front.

    A reordering must gain enough over its own kernel without it, and to be the winner, over every other.
    """
    families = {each: _family(problem, each.candidate.kernel, each.candidate.parameters) for each in ranked}
    unordered, kept = [each for each in ranked if not families[each][1]], list[Finalist]()
    for finalist in ranked:
        rivals = (each for each in unordered if not kept or families[each][0] == families[finalist][0])
        if families[finalist][1] and any(each.time_us < HANDICAP * finalist.time_us for each in rivals):
            continue
        energy = finalist.energy_uj
        on_front = energy is not None and all(other.energy_uj is None or energy < other.energy_uj for other in kept)
        if on_front or all(families[other] != families[finalist] for other in kept):
            kept.append(finalist)
    return kept


def records_of(
    problem: Problem,
    name: str,
    raced: Sequence[Finalist],
    trials: Sequence[Trial],
    backend: str,
    other_processes: int | None = None,
    default_us: float | None = None,
) -> list[Record]:
    """The records of the finalists that are worth keeping. `raced` is fastest first."""
    device, now = problem.device, datetime.datetime.now(datetime.UTC)
    vendor = next((finalist for finalist in raced if finalist.candidate.is_vendors), None)
    versions = {
        "autotune_lib": autotune_lib.__version__,
        "kernel_tuner": kernel_tuner.__version__,
        "backend": backend,
        **device.versions(),
    }
    if vendor:
        versions |= {"cusparse": cusparse.version()} if problem.has_matrix else {"cublas": cublas.version(device)}
    return [
        Record(
            gpu=device.gpu.model,
            **dataclasses.asdict(problem.case),
            fingerprint=problem.fingerprint,
            kernel=finalist.candidate.kernel,
            source_hash=problem.source_hash(finalist.candidate),
            parameters=finalist.candidate.parameters,
            time_us=finalist.time_us,
            energy_uj=finalist.energy_uj,
            reading=finalist.reading,
            vendor=vendor.candidate.kernel if vendor else None,
            vendor_us=vendor.time_us if vendor else None,
            matrix=name,
            features={
                **problem.features,
                **{k: v for k, v in problem.variables.items() if k in (*GPU_VARIABLES, L2_BYTES)},
            },
            versions=versions,
            date=now.astimezone().date().isoformat(),
            measured_at=now.isoformat(timespec="seconds"),
            origin="measured",
            other_processes=other_processes,
            default_us=default_us,
            slowdowns=slowdowns(_trials_of_family(problem, trials, finalist.candidate)),
        )
        for finalist in _worth_keeping(problem, raced)
    ]
