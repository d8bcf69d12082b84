"""What clustering a matrix's rows costs, and when it has paid."""

from collections.abc import Iterable
from typing import Protocol

from autotune_lib.binding.candidate import Candidate
from autotune_lib.specs.expressions import evaluate
from autotune_lib.specs.registry import spec_named

_LEAST_US, _US_EACH_ENTRY = 30_000, 0.003  # as on an H100


class Timed(Protocol):
    @property
    def candidate(self) -> Candidate: ...

    @property
    def time_us(self) -> float | None: ...


def reorders(candidate: Candidate) -> bool:
    """Of a candidate that its problem accepts."""
    kernels = ((spec_named(each.kernel), each.parameters) for each in candidate.kernels())
    return any(spec and evaluate(spec.file.cost.reorders, parameters) for spec, parameters in kernels)


def expected_us(candidates: Iterable[Candidate], nnz: int) -> float:
    """The set-up that trying these adds."""
    return (_LEAST_US + _US_EACH_ENTRY * nnz) * any(map(reorders, candidates))


def unordered_us(rivals: Iterable[Timed]) -> float | None:
    """The best time that needs no reordering."""
    return min((each.time_us for each in rivals if each.time_us and not reorders(each.candidate)), default=None)
