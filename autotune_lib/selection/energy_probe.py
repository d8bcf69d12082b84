"""Reads the joules of a probe's finalists, for an energy objective on a matrix that has no energy record."""

from functools import partial
from typing import TYPE_CHECKING

from autotune_lib.database import objectives
from autotune_lib.database.decisions import Decision
from autotune_lib.gpu.driver import GpuError
from autotune_lib.gpu.timing import SUSTAINED, queued_time_us
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.sample import launch_values
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.program import replayable
from autotune_lib.programs.verification import bind_verified
from autotune_lib.selection import from_decisions
from autotune_lib.selection.estimate import Estimate
from autotune_lib.selection.lookups import warn_once
from autotune_lib.selection.options import Options
from autotune_lib.selection.probe import probe
from autotune_lib.selection.race import ONE_AT_A_TIME, Race

if TYPE_CHECKING:
    from autotune_lib.gpu.energy import EnergySensor

_OURS, _SLOWDOWN = 4, 1.25  # beyond this slowdown, lower power does not make up for the longer time
_STEPS = 2  # updates of the energy counter to measure over, after it has settled
COST_US = (_OURS + 1) * (_STEPS + 2) * 100_000
_BUSY = 1.3  # if launches slow down by more than this under load, the GPU must have waited for the host


def probe_energy(uploaded: Problem, options: Options, estimate: Estimate) -> Decision | None:
    """Stores and returns the decision, or None if no joules could be read. Call it inside `device.setup`."""
    from autotune_lib.gpu.energy import EnergySensor  # loads NVML

    race = Race(uploaded)
    try:
        sensor = EnergySensor(uploaded.device.gpu.uuid)
        timed = from_decisions.recall(uploaded, *from_decisions.FINISHED) or probe(uploaded, options, estimate)
        with ONE_AT_A_TIME:
            if timed:
                _measure(race, uploaded, _finalists(timed), sensor)
    except (GpuError, MemoryError) as error:
        warn_once(f"{uploaded.case.op} stays chosen for time, because its energy cannot be measured: {error}")
        return None
    if not ((fastest := race.fastest()) and fastest.energy_uj):
        warn_once(f"{uploaded.case.op} stays chosen for time, because its calls alone did not keep the GPU busy")
        return None
    return race.store("energy")


def _finalists(timed: Decision) -> list[Candidate]:
    """Our fastest few, and the vendor's fastest."""
    ours = [each for each in objectives.ranked(timed.timings, "time", _SLOWDOWN) if not each.candidate.is_vendors]
    vendors = [each for each in timed.ranked(1) if each.candidate.is_vendors]
    return [each.candidate for each in (*ours[:_OURS], *vendors[:1])]


def _measure(race: Race, problem: Problem, finalists: list[Candidate], sensor: "EnergySensor") -> None:
    """Measures each finalist's energy, and its time again, since the probe may have timed only a sample of rows."""
    device = problem.device
    scratch = OPERATIONS[problem.case.op].scratch_operands(problem.matrix, problem.case, device.xp)
    operands = launch_values(device, scratch)
    for finalist in finalists:
        with race.trying(finalist):
            bound = bind_verified(problem, finalist)
            time_us = queued_time_us(device, bound, operands)
            count = max(1, min(SUSTAINED.max_launches, int(SUSTAINED.graph_us / time_us)))
            burst = replayable(device, [(bound.program.with_workspace(), operands)] * count)
            replays = device.repeats_of(partial(burst, device.stream), count, device.stream)
            reading = sensor.read_replays(device, replays, _STEPS)
            is_busy = reading and reading.sustained_us <= _BUSY * time_us
            race.record(finalist, time_us, reading.energy_uj if reading and is_busy else None)
