"""Notices a stream of similar matrices that are each used a few times, for which little set-up is worth its time."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Protocol

from autotune_lib.ops.binding import Problem
from autotune_lib.ops.case import Case
from autotune_lib.runtime.estimate import Estimate, Guess
from autotune_lib.runtime.options import Options

REASON = "the fastest that is already compiled, as the last matrices were used only briefly"
REUSED_CALLS = 32
_STREAK = 3
_WORST_SLOWDOWN = 3.0
_ALIKE, _MOST_ENTRIES = 1.5, 8_000_000  # beyond those, a better kernel wins an estimate's time back in a few calls

Sizes = tuple[int, int, int]


class Sized(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def nnz(self) -> int: ...


_recent = deque[tuple[Case, Sizes]](maxlen=64)  # the latest new matrices, without those like one that was reused


def _are_alike(one: Sizes, other: Sizes) -> bool:
    return all(a <= _ALIKE * b and b <= _ALIKE * a for a, b in zip(one, other, strict=True))


def note_new(case: Case, matrix: Sized) -> None:
    _recent.append((case, (*matrix.shape, matrix.nnz)))


def note_reuse(case: Case | None, matrix: Sized) -> None:
    """None stands for every case."""
    for each in tuple(_recent):
        if case in (None, each[0]) and _are_alike(each[1], (*matrix.shape, matrix.nnz)):
            with suppress(ValueError):  # another thread may have removed it
                _recent.remove(each)


def _is_streak(cases: Iterable[Case]) -> bool:
    seen = []
    for case in cases:
        seen.append(case)
        if seen.count(case) >= _STREAK:
            return True
    return False


def is_under_way(case: Case, matrix: Sized) -> bool:
    sizes = (*matrix.shape, matrix.nnz)
    return _is_streak(each for each, other in tuple(_recent) if each == case and _are_alike(sizes, other))


def is_small(nnz: int) -> bool:
    return 0 < nnz <= _MOST_ENTRIES


def expects_spmm(sizes: Sizes) -> bool:
    """Whether a stream of small matrices like this is under way, each for SpMM in float32 with its own values."""
    plain = (each for each in tuple(_recent) if each[0].op == "spmm" and each[0].dtype == "float32")
    cases = (case for case, other in plain if not case.has("given") and _are_alike(sizes, other))
    return is_small(sizes[2]) and _is_streak(cases)


def may_rush(options: Options) -> bool:
    return options.mode == "auto" and options.objective == "time" and not (options.deterministic or options.record)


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
