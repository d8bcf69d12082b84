"""What the scheduler decides about, and what it decides."""

import dataclasses
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from autotune_lib.gpu.bound import Bound
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Candidate
from autotune_lib.ops.resident import Resident, snapshot
from autotune_lib.ops.vendor_check import is_exact
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.reordering import with_break_even

_exact = deque[Hashable](maxlen=256)  # so that a series of `with_values` is checked once


@dataclass(frozen=True)
class Workload:
    problem: Problem  # its matrix is where the user put it, which may be the host
    fingerprint: str
    options: Options
    estimated: Explanation | None = None  # for the same structure with other values

    @property
    def device(self) -> Device:
        return self.problem.device

    def for_trials(self, keeps_formats: bool = True) -> Problem:
        """The problem on its device, for binding many candidates. Call it inside `device.setup`.

        What it adds is not shared, or `with_values` would keep the formats of the candidates that lose.
        """
        matrix, shared = self.problem.matrix, WeakValueDictionary(snapshot(self.problem.resident.shared))
        uploaded = matrix if matrix.xp is self.device.xp else matrix.mapped(self.device.keep)
        resident = Resident(self.device, uploaded, shared, {} if keeps_formats else None)
        return dataclasses.replace(self.problem, resident=resident)

    def checked(self, candidate: Candidate) -> Candidate:
        """Raises Unsuitable for a vendor's algorithm that is not exact here. Call it inside `device.setup`."""
        key = (self.device, self.fingerprint, self.problem.case, repr(candidate))
        if candidate.is_vendors and key not in _exact:
            if not is_exact(self.problem, candidate):
                raise Unsuitable(f"{candidate.kernel} gives wrong results on this matrix")
            _exact.append(key)
        return candidate


@dataclass(frozen=True)
class Choice:
    explanation: Explanation
    bound: Bound

    def __post_init__(self) -> None:
        object.__setattr__(self, "explanation", with_break_even(self.explanation, self.bound.reorder_us))

    @property
    def candidate(self) -> Candidate:
        return self.explanation._candidate
