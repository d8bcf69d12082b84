"""Which kernel a call uses, and why."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autotune_lib.ops.operation import Candidate


class Measured(NamedTuple):
    kernel: str
    parameters: dict[str, Any]
    time_us: float


@dataclass(frozen=True)
class Explanation:
    kernel: str
    parameters: dict[str, Any]
    basis: str  # "record", "probe", "online", "hint", "estimate", "vendor", "default" or "host"
    why: str
    time_us: float | None = None
    vendor: str | None = None
    vendor_us: float | None = None
    timings: tuple[Measured, ...] = ()  # of a probe or an online search, fastest first
    energy_uj: float | None = None
    vendor_uj: float | None = None
    break_even_calls: float | None = None  # after which reordering the rows has paid
    _unordered_us: float | None = field(default=None, repr=False)

    @property
    def _candidate(self) -> Candidate:
        return Candidate(self.kernel, self.parameters)

    @property
    def expected_gain(self) -> float | None:
        """The speed-up over the vendor's best algorithm. It is measured, unless the basis is an estimate."""
        return self.vendor_us / self.time_us if self.vendor_us and self.time_us else None

    def __str__(self) -> str:
        gain = "not measured"
        if self.expected_gain:
            source = "estimated" if self.basis == "estimate" else "measured"
            times = f"{self.time_us:.1f} us against {self.vendor_us:.1f} us, {self.vendor}"
            gain = f"{self.expected_gain:.2f}x, {source} ({times})"
        lines = [f"kernel: {self.kernel}", f"parameters: {listed(self._candidate)}", f"why: {self.why}"]
        timed = [
            f"  {time:.1f} us: {kernel} ({listed(Candidate(kernel, each))})" for kernel, each, time in self.timings
        ]
        lines.append(f"expected gain: {gain}")
        if self.break_even_calls:
            lines.append(f"break-even: {self.break_even_calls:,} calls pay for reordering the rows")
        if self.energy_uj:
            against = f" against {self.vendor_uj:.1f} uJ, {self.vendor}" if self.vendor_uj else ""
            lines.append(f"energy: {self.energy_uj:.1f} uJ a call{against}, measured")
        return "\n".join([*lines, *["timed:"] * bool(timed), *timed])


def listed(candidate: Candidate) -> str:
    if candidate.is_pipeline:
        return "; ".join(f"{stage.kernel} ({listed(stage)})" for stage in candidate.stages().values())
    return ", ".join(f"{name}={value}" for name, value in candidate.parameters.items()) or "none"
