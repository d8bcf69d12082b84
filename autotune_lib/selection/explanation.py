"""A choice as users see it."""

from dataclasses import dataclass, fields
from typing import Any

from autotune_lib.programs.candidate import Candidate
from autotune_lib.selection.choice import Basis, Choice, Measured


@dataclass(frozen=True)
class Explanation:
    """Which kernel a call uses, and why. `at.explain` gives one, and a plan has its own. Print it to read it.

    kernel, parameters: what is launched.
    basis: "record", "probe", "online", "hint", "estimate", "vendor", "default" or "host". `why` says more.
    time_us, vendor, vendor_us: a call's time, and the vendor's best algorithm with its time, where those are known.
    timings: after a probe or an online search, each candidate's `kernel`, `parameters` and `time_us`, fastest first.
    energy_uj, vendor_uj: for an energy objective, the measured energy of a call.
    break_even_calls: for a kernel that reorders the rows, the number of calls that recoups the reordering.
    default_us: for a tuned kernel on plain arrays, the measured time of its spec's default.

    >>> A = at.SparseMatrix.from_edges([0, 1], [1, 0])
    >>> at.explain("spmv", A, np.ones(2)).basis
    'host'
    """

    kernel: str
    parameters: dict[str, Any]
    basis: str
    why: str
    time_us: float | None = None
    vendor: str | None = None
    vendor_us: float | None = None
    timings: tuple[Measured, ...] = ()
    energy_uj: float | None = None
    vendor_uj: float | None = None
    break_even_calls: float | None = None
    default_us: float | None = None

    @property
    def expected_gain(self) -> float | None:
        """The speed-up over the vendor's best algorithm. It is measured, unless the basis is an estimate."""
        return self.vendor_us / self.time_us if self.vendor_us and self.time_us else None

    def __str__(self) -> str:
        gain = "not measured"
        if self.expected_gain:
            source = "estimated" if self.basis == Basis.ESTIMATE.value else "measured"
            times = f"{self.time_us:.1f} us against {self.vendor_us:.1f} us, {self.vendor}"
            gain = f"{self.expected_gain:.2f}x, {source} ({times})"
        parameters = Candidate(self.kernel, self.parameters).listed()
        lines = [f"kernel: {self.kernel}", f"parameters: {parameters}", f"why: {self.why}"]
        if self.expected_gain or not self.default_us:
            lines.append(f"expected gain: {gain}")
        if self.default_us and self.time_us:
            times = f"{self.time_us:.1f} us against {self.default_us:.1f} us"
            lines.append(f"gain over the default: {self.default_us / self.time_us:.2f}x, measured ({times})")
        if self.break_even_calls:
            lines.append(f"break-even: {self.break_even_calls:,} calls pay for reordering the rows")
        if self.energy_uj:
            against = f" against {self.vendor_uj:.1f} uJ, {self.vendor}" if self.vendor_uj else ""
            lines.append(f"energy: {self.energy_uj:.1f} uJ a call{against}, measured")
        timed = [f"  {time:.1f} us: {name} ({Candidate(name, each).listed()})" for name, each, time in self.timings]
        return "\n".join([*lines, *["timed:"] * bool(timed), *timed])


def explained(choice: Choice) -> Explanation:
    evidence = {field.name: getattr(choice, field.name) for field in fields(Explanation)[3:]}
    return Explanation(choice.candidate.kernel, choice.candidate.parameters, choice.basis.value, **evidence)
