"""What an operation provides, and the values that describe one use of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.csr import Array, Csr, array_module


@dataclass(frozen=True)
class Case:
    """Everything besides the GPU and the matrix's structure that decides which kernel is best."""

    op: str
    dtype: str
    variant: str
    width: int = 1
    layout: str = "contiguous"

    def facts(self, features: Mapping[str, float], gpu: Gpu) -> dict[str, float]:
        """The names that a spec's expressions can use."""
        return {
            **features,
            "weighted": self.variant == "weighted",
            "value_bytes": np.dtype(self.dtype).itemsize,
            "multiprocessors": gpu.multiprocessors,
            "max_shared_bytes": gpu.max_shared_bytes,
        }


@dataclass(frozen=True)
class Candidate:
    """One of our kernels with its parameters, or one of the vendor's algorithms."""

    kernel: str
    parameters: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    """Operands to measure with, and the answer that they must give."""

    operands: tuple[Any, ...]  # arrays and NumPy scalars, in the kernel's order
    output: Array
    expected: Array
    tolerance: Array

    def launch_values(self, device: Device) -> tuple[float, ...]:
        return tuple(item.item() if isinstance(item, np.generic) else device.address(item) for item in self.operands)

    def spoil(self) -> None:
        """Fills the output with NaN, so that nothing a kernel leaves unwritten can pass."""
        self.output.fill(np.nan)

    def is_right(self) -> bool:
        return bool((array_module(self.output).abs(self.output - self.expected) <= self.tolerance).all())


class Bound(Protocol):
    """A candidate with its matrix on the GPU, ready to launch."""

    size_bytes: int

    def __call__(self, stream: int, *operands: Any) -> None: ...


class Operation(Protocol):
    name: str
    dtypes: tuple[str, ...]
    vendor_kernels: tuple[str, ...]

    def case(self, matrix: Csr, dtype: str) -> Case: ...

    def operand_codes(self, case: Case) -> str:
        """The `struct` codes of the arguments that follow the matrix's in every kernel of this operation."""

    def sample(self, matrix: Csr, case: Case) -> Sample: ...

    def bind_vendor(self, device: Device, matrix: Csr, case: Case, kernel: str) -> Bound:
        """Raises Unsuitable where the algorithm does not apply. Call it inside `device.setup`."""

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        """The bytes of dense operands that a call must read or write at least once."""

    def on_host(self, matrix: Csr, case: Case) -> Callable[..., None]:
        """A function of NumPy operands, in the kernel's order, that does the work through SciPy."""
