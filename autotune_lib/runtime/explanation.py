"""Which kernel a call uses, and why."""

from dataclasses import dataclass
from typing import Any

from autotune_lib.ops.operation import Candidate


@dataclass(frozen=True)
class Explanation:
    kernel: str
    parameters: dict[str, Any]
    basis: str  # "record", "hint", "default" or "host"
    why: str
    time_us: float | None = None
    vendor: str | None = None
    vendor_us: float | None = None

    @property
    def _candidate(self) -> Candidate:
        return Candidate(self.kernel, self.parameters)

    @property
    def expected_gain(self) -> float | None:
        """The speed-up over the vendor's best algorithm, where both were measured."""
        return self.vendor_us / self.time_us if self.vendor_us and self.time_us else None

    def __str__(self) -> str:
        gain = "not measured"
        if self.expected_gain:
            gain = f"{self.expected_gain:.2f}x ({self.time_us:.1f} us against {self.vendor_us:.1f} us, {self.vendor})"
        return f"kernel: {self.kernel}\nparameters: {_listed(self._candidate)}\nwhy: {self.why}\nexpected gain: {gain}"


def _listed(candidate: Candidate) -> str:
    if candidate.is_pipeline:
        return "; ".join(f"{stage.kernel} ({_listed(stage)})" for stage in candidate.stages().values())
    return ", ".join(f"{name}={value}" for name, value in candidate.parameters.items()) or "none"
