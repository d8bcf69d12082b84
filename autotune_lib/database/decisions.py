"""What the runtime has measured, in the user's cache folder.

Each decision is a file of its own that is renamed into place, so writers need no lock and cannot harm each other.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat

from autotune_lib import paths
from autotune_lib.database.store import DatabaseError
from autotune_lib.files import replacing
from autotune_lib.ops.case import Case
from autotune_lib.programs.candidate import Candidate

VERSION = 1

Method = Literal["probe", "online", "energy", "unfinished"]  # the last is an online search that has not ended


class Timing(BaseModel):
    kernel: str
    parameters: dict[str, Any]
    source_hash: str
    time_us: PositiveFloat | None  # None if it could not run
    energy_uj: PositiveFloat | None = None

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.kernel, self.parameters)

    def score(self, margin: float) -> float:
        """The time to rank by, lowest first. The vendor's is multiplied by `margin`, which our kernels must match."""
        return (self.time_us or math.inf) * (margin if self.candidate.is_vendors else 1)


class Decision(BaseModel):
    """docs/formats.md explains the fields."""

    version: int = VERSION
    method: Method
    gpu: str
    case: Case
    fingerprint: str
    shape: tuple[int, int]
    nnz: int
    timings: list[Timing]
    sampled_share: float = 1.0
    date: str
    cusparse: str = ""  # the version that took part, if that is known

    def ranked(self, margin: float) -> list[Timing]:
        usable = (timing for timing in self.timings if timing.time_us)
        return sorted(usable, key=lambda timing: (timing.score(margin), timing.candidate.is_vendors))


class NewerDecision(DatabaseError):
    """A file that a newer release wrote, which is left alone."""


def folder() -> Path:
    return paths.cache_folder() / "decisions"


@lru_cache(maxsize=256)
def _digest(gpu: str, case: Case) -> str:
    subject = json.dumps([gpu, case.op, case.dtype, case.variant, case.width, case.layout])
    return hashlib.sha256(subject.encode()).hexdigest()[:12]


def _file_name(gpu: str, case: Case, fingerprint: str, method: Method) -> str:
    return f"{fingerprint}-{_digest(gpu, case)}.{method}.json"


def path_of(gpu: str, case: Case, fingerprint: str, method: Method) -> Path:
    return folder() / _file_name(gpu, case, fingerprint, method)


def stored(gpu: str, case: Case, fingerprint: str, methods: Iterable[Method]) -> Iterator[Path]:
    """The files of these kinds of decision, without those that are known not to exist."""
    place = str(folder())
    for method in methods:
        name = os.path.join(place, _file_name(gpu, case, fingerprint, method))
        try:
            os.stat(name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass  # `read` explains it
        yield Path(name)


def read(path: Path) -> Decision | None:
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] <= VERSION:
            return Decision.model_validate(fields)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, KeyError):
        raise DatabaseError(f"a stored decision in {path.parent} is damaged or cannot be read") from None
    raise NewerDecision(f"a stored decision in {path.parent} is from a newer release: upgrade autotune_lib")


def write(decision: Decision) -> None:
    """Stores the decision. It replaces an older or damaged file, but not one that a newer release wrote."""
    path = path_of(decision.gpu, decision.case, decision.fingerprint, decision.method)
    try:
        read(path)
    except NewerDecision:
        raise
    except DatabaseError:
        pass
    try:
        with replacing(path) as scratch:
            scratch.write_text(decision.model_dump_json())
        if decision.method == "online":
            path_of(decision.gpu, decision.case, decision.fingerprint, "unfinished").unlink(missing_ok=True)
    except OSError as error:
        raise DatabaseError(f"decisions cannot be stored in {path.parent}: {error.strerror}") from None
