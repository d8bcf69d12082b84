"""Which kernel a call uses, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Explanation:
    kernel: str
    parameters: dict[str, int]
    basis: str  # "record", "hint", "default" or "host"
    why: str
    time_us: float | None = None
    vendor: str | None = None
    vendor_us: float | None = None

    @property
    def expected_gain(self) -> float | None:
        """The speed-up over the vendor's best algorithm, where both were measured."""
        return self.vendor_us / self.time_us if self.vendor_us and self.time_us else None

    def __str__(self) -> str:
        gain = "not measured"
        if self.expected_gain:
            gain = f"{self.expected_gain:.2f}x ({self.time_us:.1f} us against {self.vendor_us:.1f} us, {self.vendor})"
        parameters = ", ".join(f"{name}={value}" for name, value in self.parameters.items()) or "none"
        return f"kernel: {self.kernel}\nparameters: {parameters}\nwhy: {self.why}\nexpected gain: {gain}"
