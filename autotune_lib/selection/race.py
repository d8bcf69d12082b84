"""What every comparison of candidates shares: the probe, the energy probe, the online mode and a campaign's finals.

Each of those has its own way to take a time. A `Race` collects the times, drops the candidates that cannot run, and
turns the results into a decision.
"""

import datetime
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from autotune_lib.database import decisions
from autotune_lib.database.decisions import Decision, Method, Timing
from autotune_lib.database.store import DatabaseError
from autotune_lib.files import is_disk_full
from autotune_lib.gpu import cusparse
from autotune_lib.gpu.compiler import CompileError
from autotune_lib.gpu.cusparse import Unsupported
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.lookups import warn_once

CANNOT_RUN = (Unsuitable, Unsupported, CompileError, MemoryError)
ONE_AT_A_TIME = threading.Lock()  # serialises probes, or two threads would time each other's launches


class Race:
    def __init__(self, problem: Problem, timings: Sequence[Timing] = (), is_offline: bool = False) -> None:
        """`timings` are those of an earlier process.

        With `is_offline`, running out of memory or disk space raises, since records must not depend on that.
        """
        self._problem, self._is_offline = problem, is_offline
        self.timings = list(timings)  # in the order in which they were taken
        self.skipped: list[str] = []  # why candidates could not run

    @contextmanager
    def trying(self, candidate: Candidate) -> Iterator[None]:
        """If the block finds that the candidate cannot run, the block ends and the candidate gets no time."""
        try:
            yield
        except CANNOT_RUN as reason:
            if self._is_offline and (isinstance(reason, MemoryError) or is_disk_full(reason)):
                raise
            reason.__traceback__ = None  # in Python 3.12 it forms a cycle, which keeps the candidate's arrays
            self.skipped.append(f"{candidate.kernel}: {reason}")
            self.record(candidate, None)

    def record(self, candidate: Candidate, time_us: float | None, energy_uj: float | None = None) -> Timing:
        """Records a candidate's time. None means that the candidate cannot run, or gave a wrong result."""
        identity = {"kernel": candidate.kernel, "source_hash": self._problem.source_hash(candidate)}
        self.timings.append(Timing(**identity, parameters=candidate.parameters, time_us=time_us, energy_uj=energy_uj))
        return self.timings[-1]

    def timing_of(self, candidate: Candidate) -> Timing | None:
        """Returns the candidate's timing, or None if it has not been tried."""
        return next((each for each in self.timings if each.candidate == candidate), None)

    def has_failed(self, candidate: Candidate) -> bool:
        return any(each.candidate == candidate and each.time_us is None for each in self.timings)

    def timed(self, is_vendors: bool | None = None) -> list[Timing]:
        """Returns the timings of the candidates that ran: all of them, or only the vendor's, or only ours."""
        return [each for each in self.timings if each.time_us and is_vendors in (None, each.candidate.is_vendors)]

    def fastest(self) -> Timing | None:
        return min(self.timed(), key=lambda each: each.score(1), default=None)

    def decision(self, method: Method, whole: Problem | None = None) -> Decision:
        """Turns the timings into a decision. If the race ran on a sample of rows, `whole` is the full problem."""
        problem = whole or self._problem
        return Decision(
            method=method,
            gpu=problem.device.gpu.model,
            case=problem.case,
            fingerprint=problem.fingerprint,
            shape=problem.matrix.shape,
            nnz=problem.matrix.nnz,
            timings=self.timed() if method == "energy" else list(self.timings),
            sampled_share=self._problem.matrix.nnz / whole.matrix.nnz if whole else 1,
            date=datetime.date.today().isoformat(),
            cusparse=cusparse.version() if problem.exact_vendors else "",
        )

    def store(self, method: Method, whole: Problem | None = None) -> Decision:
        """Writes the decision to the user's cache, or warns that it cannot, and returns it."""
        decision = self.decision(method, whole)
        try:
            decisions.write(decision)
        except DatabaseError as error:
            warn_once(f"{error}; what is measured now lasts only for this process")
        return decision
