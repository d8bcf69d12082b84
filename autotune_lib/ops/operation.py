"""What an operation provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autotune_lib.gpu.bound import Program
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.ops.case import Case
from autotune_lib.ops.resident import Resident
from autotune_lib.ops.sample import Sample

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Candidate:
    """One of our kernels with its parameters, one of the vendor's algorithms, or a pipeline of candidates."""

    kernel: str
    parameters: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def pipeline(kernel: str, stages: Mapping[str, "Candidate"]) -> "Candidate":
        return Candidate(kernel, {name: {"kernel": c.kernel, "parameters": c.parameters} for name, c in stages.items()})

    @property
    def is_vendors(self) -> bool:
        return self.kernel.startswith(("cusparse_", "cublas_"))

    @property
    def is_pipeline(self) -> bool:
        return self.kernel.endswith("_pipeline")

    def stages(self) -> dict[str, "Candidate"]:
        return {name: Candidate(**fields) for name, fields in self.parameters.items()}


@dataclass(frozen=True)
class Request:
    """What a call or a campaign asks for. Each operation takes the parts that concern it."""

    dtype: str
    width: int = 1
    value_width: int | None = None
    heads: int = 1
    reduce: str = "sum"
    values: bool = False
    bias: bool = False
    allow_tf32: bool = False
    wide_values: bool = False  # a half type's SpMM keeps the values in float32

    @property
    def tf32(self) -> str:
        """The word for a case's variant."""
        return "tf32" * (self.allow_tf32 and self.dtype == "float32")


class Operation:
    name: str
    dtypes: tuple[str, ...]
    vendor_kernels: tuple[str, ...] = ()
    stage_names: tuple[str, ...] = ()  # the operations that it is also a pipeline of

    def case(self, matrix: Csr, request: Request) -> Case:
        raise NotImplementedError

    def operand_codes(self, case: Case) -> str:
        """The `struct` codes of the arguments that follow the matrix's in every kernel of this operation."""
        raise NotImplementedError

    def sample(self, matrix: Csr, case: Case) -> Sample:
        raise NotImplementedError

    def scratch_operands(self, device: Device, matrix: Csr, case: Case) -> list[Any]:
        """Like a sample's operands, but quick to make and only good for timing. Call it inside `device.setup`."""
        raise NotImplementedError

    def exact_vendors(self, case: Case) -> tuple[str, ...]:
        """The vendor's algorithms that sum as precisely as our kernels, the one that is most often fastest first."""
        return self.vendor_kernels

    def vendor_program(self, resident: Resident, case: Case, kernel: str) -> Program:
        """Raises Unsuitable where the algorithm does not apply. Call it inside `device.setup`."""
        raise NotImplementedError

    def stages(self, matrix: Csr, case: Case) -> dict[str, Case]:
        """If the operation is also a pipeline: for each stage, the ordinary case whose best candidates it uses."""
        return {}

    def pipeline_program(
        self, resident: Resident, case: Case, candidate: Candidate, build: Callable[[Case, Candidate], Program]
    ) -> Program:
        raise NotImplementedError

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        """The bytes of operands that a call must read or write at least once."""
        raise NotImplementedError

    def traffic(self, facts: Mapping[str, float]) -> tuple[float, float]:
        """For the cost model: the bytes of all operands, and those that an entry gathers."""
        raise NotImplementedError

    def on_host(self, matrix: Csr, case: Case) -> Callable[..., None]:
        """A function of NumPy arrays and scalars, in the kernel's order, for a matrix on the host."""
        raise NotImplementedError
