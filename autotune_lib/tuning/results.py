"""What tuning one case produces."""

from pydantic import BaseModel

from autotune_lib.database.records import Record
from autotune_lib.ops.case import Case


class Trial(BaseModel):
    """One configuration as the search saw it: either a time or a failure."""

    kernel: str
    parameters: dict[str, int]
    time_us: float | None = None
    energy_uj: float | None = None
    failure: str | None = None


class CaseResult(BaseModel):
    case: Case
    fingerprint: str
    trials: list[Trial]
    skipped: list[str]  # formats and vendor algorithms that were left out, with the reason
    records: list[Record]  # fastest first
    new_trials: int  # those not taken over from an earlier run
    compile_s: float
    tuning_s: float  # everything but compile_s
