"""A candidate for running a problem: a kernel, a vendor's algorithm or a composite."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Candidate:
    """A kernel with its parameters, one of the vendor's algorithms, or a composite of those.

    Records store just these two fields, so the name also says which of the three it is.
    """

    kernel: str
    parameters: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def composite(kernel: str, steps: Mapping[str, "Candidate"]) -> "Candidate":
        return Candidate(kernel, {name: {"kernel": c.kernel, "parameters": c.parameters} for name, c in steps.items()})

    @property
    def is_vendors(self) -> bool:
        return self.kernel.startswith(("cusparse_", "cublas_"))

    @property
    def is_composite(self) -> bool:
        return self.kernel.endswith("_pipeline")

    def steps(self) -> dict[str, "Candidate"]:
        return {name: Candidate(**fields) for name, fields in self.parameters.items()}

    def kernels(self) -> list["Candidate"]:
        """Returns the kernels that this candidate launches, in order, without the vendor's algorithms."""
        if self.is_composite:
            return [kernel for step in self.steps().values() for kernel in step.kernels()]
        return [] if self.is_vendors else [self]

    def listed(self) -> str:
        """Formats the parameters for a person to read."""
        if self.is_composite:
            return "; ".join(f"{step.kernel} ({step.listed()})" for step in self.steps().values())
        return ", ".join(f"{name}={value}" for name, value in self.parameters.items()) or "none"
