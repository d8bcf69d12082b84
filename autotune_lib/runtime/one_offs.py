"""Notices a stream of similar matrices that are each used a few times, for which little set-up is worth its time."""

from collections import Counter
from collections.abc import Hashable, Iterator

from autotune_lib.matrix.csr import Csr
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.case import Case
from autotune_lib.runtime.estimate import Estimate, Guess

REASON = "the fastest that is already compiled, as the last matrices were used only briefly"
REUSED_CALLS = 32
_STREAK = 3
_WORST_SLOWDOWN = 3.0

_streaks = Counter[Hashable]()  # for each kind, the new matrices since one was reused


def _kind(case: Case, matrix: Csr) -> Hashable:
    return case, *(size.bit_length() for size in (*matrix.shape, matrix.nnz))


def note_new(case: Case, matrix: Csr) -> None:
    _streaks[_kind(case, matrix)] += 1


def note_reuse(case: Case, matrix: Csr) -> None:
    _streaks.pop(_kind(case, matrix), None)


def is_under_way(case: Case, matrix: Csr) -> bool:
    return _streaks[_kind(case, matrix)] >= _STREAK


def already_loaded(problem: Problem, estimate: Estimate) -> Iterator[Guess]:
    """Nothing, unless such a stream is under way."""
    if not is_under_way(problem.case, problem.matrix):
        return
    limit_us = None
    for guess in estimate.kernels(varied=False):
        limit_us = limit_us or _WORST_SLOWDOWN * guess.time_us
        if guess.time_us > limit_us:
            return
        if problem.device.is_loaded(problem.source(guess.candidate)):
            yield guess
