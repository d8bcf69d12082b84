"""Notices a stream of matrices that are each used a few times, for which no kernel is worth compiling."""

from collections import Counter
from collections.abc import Iterator

from autotune_lib.ops.binding import Problem
from autotune_lib.ops.case import Case
from autotune_lib.runtime.estimate import Estimate, Guess

REASON = "the fastest that is already compiled, as the last matrices were used only briefly"
REUSED_CALLS = 32
_STREAK = 3
_WORST_SLOWDOWN = 3.0

_streaks = Counter[Case]()  # the new matrices since one was reused


def note_new(case: Case) -> None:
    _streaks[case] += 1


def note_reuse(case: Case) -> None:
    _streaks.pop(case, None)


def already_loaded(problem: Problem, estimate: Estimate) -> Iterator[Guess]:
    """Nothing, unless such a stream is under way."""
    if _streaks[problem.case] < _STREAK:
        return
    limit_us = None
    for guess in estimate.kernels(varied=False):
        limit_us = limit_us or _WORST_SLOWDOWN * guess.time_us
        if guess.time_us > limit_us:
            return
        if problem.device.is_loaded(problem.source(guess.candidate)):
            yield guess
