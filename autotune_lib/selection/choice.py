"""A candidate that has been chosen, with the grounds for that."""

import dataclasses
import math
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from autotune_lib.programs.candidate import Candidate


class Basis(Enum):
    """What a choice rests on. docs/scheduling.md explains each."""

    HOST = "host"
    RECORD = "record"
    PROBE = "probe"
    ONLINE = "online"
    VENDOR = "vendor"
    HINT = "hint"
    ESTIMATE = "estimate"
    DEFAULT = "default"


class Measured(NamedTuple):
    kernel: str
    parameters: dict[str, Any]
    time_us: float


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    basis: Basis
    why: str = ""
    time_us: float | None = None
    vendor: str | None = None
    vendor_us: float | None = None
    timings: tuple[Measured, ...] = ()  # of a probe or an online search, fastest first
    energy_uj: float | None = None
    vendor_uj: float | None = None
    unordered_us: float | None = None  # the best time among the candidates that need no reordering
    break_even_calls: float | None = None
    default_us: float | None = None
    is_settled: bool = False  # its rivals have been measured, so a probe has nothing to add
    passed_checks: str = ""  # copied from the record that the choice rests on

    def with_break_even(self, reorder_us: float) -> "Choice":
        """Adds the number of calls after which a reordering that took `reorder_us` has paid for itself."""
        if not (reorder_us and self.time_us and self.unordered_us):
            return self
        gain_us = self.unordered_us - self.time_us
        return dataclasses.replace(self, break_even_calls=math.ceil(reorder_us / gain_us) if gain_us > 0 else math.inf)


ON_THE_HOST = Choice(
    Candidate("scipy"), Basis.HOST, "the operands are on the host; pass GPU arrays to use a GPU kernel"
)
