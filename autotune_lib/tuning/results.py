"""What tuning one case produces."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from autotune_lib.database.records import Record
from autotune_lib.gpu.compiler import CompileError
from autotune_lib.gpu.reading import Reading
from autotune_lib.ops.case import Case
from autotune_lib.specs.macros import spelt
from autotune_lib.specs.space import Configuration

WRONG = "wrong result"  # begins the failure of a trial that ran, and goes on after a colon
FAULT = "faults"
_HARMFUL = (WRONG, FAULT, "ends its process", "hangs")
TOO_LARGE = "needs more resources than the GPU has"


class Trial(BaseModel):
    """One configuration as the search saw it: either a time or a failure."""

    kernel: str
    parameters: Configuration
    time_us: float | None = None
    energy_uj: float | None = None
    reading: Reading | None = None
    stock_energy_uj: float | None = None  # by Kernel Tuner's own observer
    failure: str | None = None

    @property
    def is_wrong(self) -> bool:
        return (self.failure or "").startswith(WRONG)

    @property
    def is_harmful(self) -> bool:
        """Whether it ran and went wrong, so that no call may run it."""
        return (self.failure or "").startswith(_HARMFUL)

    @property
    def cause(self) -> str:
        """Its failure, without the numbers of a wrong result."""
        return (self.failure or "").partition(":")[0] if self.is_wrong else self.failure or ""


def summary_of(error: Exception) -> str:
    """A compiler's first error, or else the start of the message."""
    text = str(error)
    if "uses too much shared data" in text:
        return TOO_LARGE
    if isinstance(error, CompileError):
        first = next((line for line in text.splitlines() if "error" in line), text)
        text = "does not compile: " + first.rpartition("does not compile: ")[2]
    return " ".join(text.split())[:300]


def slowdowns(trials: Sequence[Trial]) -> dict[str, dict[int | str, float]]:
    """For each parameter and value that was tried: the best time with it, over the best time of all."""
    timed = [(trial.time_us, trial.parameters) for trial in trials if trial.time_us]
    timed.sort(key=lambda pair: pair[0])
    found: dict[str, dict[int | str, float]] = {}
    for time, parameters in timed:
        for name, value in parameters.items():
            found.setdefault(name, {}).setdefault(
                value if type(value) is int else spelt(value), round(time / timed[0][0], 3)
            )
    return found


class CaseResult(BaseModel):
    case: Case
    fingerprint: str
    trials: list[Trial]  # in the order in which they were measured
    skipped: list[str]  # formats and vendor algorithms that were left out, with the reason
    records: list[Record]  # fastest first
    new_trials: int  # those not taken over from an earlier run
    compile_s: float
    tuning_s: float  # everything but compile_s
    floor_us: float | None = None
    notes: list[str] = []  # what the reader of its results must know
    error: str | None = None  # fails the job, although the records hold

    def failure_counts(self) -> Counter[str]:
        """How many trials failed for each cause, under the full message of the first such failure."""
        first: dict[str, str] = {}
        return Counter(first.setdefault(trial.cause, trial.failure) for trial in self.trials if trial.failure)
