"""Lets a configuration beat the default, or a user's sparse kernel beat ours, only by more than the noise.

The fastest of several finalists is in part the luckiest, so it is timed afresh in turns with the one that it must beat.
"""

import math
import random
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from autotune_lib.gpu.timing import CAREFUL, timer
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.tuning.finals import Finalist

LEAST_GAIN = 1.02  # the same code differs by about this much from one place in memory to another
_LOOKS, _CONFIDENCE = (6, 12, 24, 48), 0.999  # the rounds after which the times are tested


def without_chance_gains(problem: Problem, raced: Sequence[Finalist], default: Candidate | None) -> list[Finalist]:
    """Takes and returns the finalists fastest first. No challenger keeps a better time than the one that was shown."""
    if problem.has_matrix:
        challengers = [each for each in raced if problem.is_users(each.candidate)]
        holder = next((each for each in raced if each not in challengers), None)
    else:
        holder = next((each for each in raced if each.candidate == default), None)
        challengers = [each for each in raced if each is not holder and not each.candidate.is_vendors]
    if holder and challengers and challengers[0].time_us <= holder.time_us:
        best = holder
        if gain := _sure_gain(problem, challengers[0], holder):
            best = challengers.pop(0)
            best.time_us = holder.time_us / gain
        for each in challengers:
            each.time_us = max(each.time_us, math.nextafter(best.time_us, math.inf))
    return sorted(raced, key=lambda each: each.time_us)


def _sure_gain(problem: Problem, challenger: Finalist, holder: Finalist) -> float | None:
    """By Student's test on the logarithms of each round's ratio. The order within a round is drawn."""
    device, draws, logs = problem.device, random.Random(0), list[float]()
    timers = {each: timer(device, each.launch, device.stream, CAREFUL) for each in (challenger, holder)}
    for rounds in _LOOKS:
        while len(logs) < rounds:
            times = {each: timers[each].time_us() for each in draws.sample([*timers], 2)}
            logs.append(math.log(times[holder] / times[challenger]))
        beyond = statistics.fmean(logs) - math.log(LEAST_GAIN)
        margin = stdtrit(rounds - 1, _CONFIDENCE) * statistics.stdev(logs) / rounds**0.5
        if beyond > margin:
            return max(LEAST_GAIN, math.exp(statistics.median(logs)))
        if beyond < -margin:
            break
    return None
