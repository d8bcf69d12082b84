"""What the scheduler decides about, and what it decides."""

import dataclasses
from dataclasses import dataclass
from weakref import WeakValueDictionary

from autotune_lib.gpu.device import Device
from autotune_lib.ops.binding import Problem
from autotune_lib.ops.operation import Bound, Candidate, reorder_us
from autotune_lib.ops.resident import Resident
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.reordering import with_break_even


@dataclass(frozen=True)
class Workload:
    problem: Problem  # its matrix is where the user put it, which may be the host
    fingerprint: str
    options: Options
    estimated: Explanation | None = None  # for the same structure with other values

    @property
    def device(self) -> Device:
        return self.problem.device

    def for_trials(self) -> Problem:
        """The problem on its device, for binding many candidates. Call it inside `device.aside`.

        Other threads must not see arrays that are still being written, so what it adds is not shared.
        """
        resident = self.problem.resident
        own = Resident(self.device, resident.matrix.moved(self.device.xp), WeakValueDictionary(resident.shared), {})
        return dataclasses.replace(self.problem, resident=own)


@dataclass(frozen=True)
class Choice:
    explanation: Explanation
    bound: Bound

    def __post_init__(self) -> None:
        object.__setattr__(self, "explanation", with_break_even(self.explanation, reorder_us(self.bound)))

    @property
    def candidate(self) -> Candidate:
        return self.explanation._candidate
