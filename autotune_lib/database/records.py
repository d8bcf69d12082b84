"""The record: a result of tuning, as the database stores it and the runtime reads it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from autotune_lib.gpu import cusparse
from autotune_lib.gpu.driver import Gpu
from autotune_lib.gpu.reading import Reading
from autotune_lib.ops.case import Case
from autotune_lib.programs.candidate import Candidate
from autotune_lib.specs.hashes import OWN
from autotune_lib.specs.spec_variables import GPU_VARIABLES, L2_BYTES

_Value = Annotated[int | str, Field(union_mode="left_to_right")]  # a key in JSON is always text


class Record(BaseModel):
    """One finalist on one matrix and GPU model. docs/formats.md explains the fields."""

    model_config = ConfigDict(frozen=True)

    gpu: str
    op: str
    dtype: str
    variant: str
    width: int
    layout: str
    fingerprint: str
    kernel: str
    source_hash: str  # empty for the vendor's kernels
    parameters: dict[str, Any]
    time_us: float
    energy_uj: float | None
    vendor: str | None
    vendor_us: float | None
    matrix: str
    features: dict[str, float]
    versions: dict[str, str]
    date: str
    origin: Literal["measured", "replayed"]
    slowdowns: dict[str, dict[_Value, PositiveFloat]] = {}
    reading: Reading | None = None
    other_processes: int | None = None
    owner: str = ""  # tells apart a user's specs that have one name
    rejected: list[str] = []  # the `token_of` of each configuration that gave wrong results
    default_us: float | None = None  # for a kernel on plain arrays, the default configuration's time in the same race
    passed_checks: str = ""  # for a kernel on plain arrays, identifies the checks that it passed
    legal_when: str = ""  # for a kernel on plain arrays, the condition on the sizes for its parameters to be legal
    measured_at: str = ""  # the time in UTC, by which a merge tells the newer record

    @property
    def case(self) -> Case:
        return Case(self.op, self.dtype, self.variant, self.width, self.layout)

    @property
    def subject(self) -> tuple[str, Case, str, str]:
        """Records with the same subject were timed side by side, and replace an older set together."""
        return self.gpu, self.case, self.fingerprint, self.owner

    @property
    def is_of_arrays(self) -> bool:
        """Whether it is of a kernel on plain arrays."""
        return self.variant in ("own", "shipped")

    @property
    def runs_own_sparse_kernel(self) -> bool:
        return OWN in self.source_hash and not self.is_of_arrays

    @property
    def gain(self) -> float | None:
        """The speed-up over the vendor's best algorithm."""
        return self.vendor_us / self.time_us if self.vendor_us else None

    @property
    def knows_the_vendor(self) -> bool:
        """Whether its verdict holds beside the cuSPARSE that is installed."""
        return cusparse.is_like(self.versions.get("cusparse", ""))

    @property
    def measured_on(self) -> Gpu:
        """The GPU that the record was measured on, with only the properties that a record stores."""
        multiprocessors, max_shared_bytes = (int(self.features[name]) for name in GPU_VARIABLES)
        return Gpu(0, self.gpu, "", multiprocessors, max_shared_bytes, l2_bytes=int(self.features.get(L2_BYTES, 0)))

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.kernel, self.parameters)
