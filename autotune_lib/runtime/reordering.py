"""What clustering a matrix's rows costs, and when it has paid."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Protocol

from autotune_lib.ops.operation import Candidate
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.specs.expressions import evaluate
from autotune_lib.specs.spec import catalogue

_LEAST_US, _US_EACH_ENTRY = 30_000, 0.003  # as on an H100


class Timed(Protocol):
    @property
    def candidate(self) -> Candidate: ...

    @property
    def time_us(self) -> float | None: ...


def reorders(candidate: Candidate) -> bool:
    """Of a candidate that its problem accepts."""
    if candidate.is_pipeline:
        return any(map(reorders, candidate.stages().values()))
    spec = catalogue().get(candidate.kernel)
    return bool(spec and evaluate(spec.file.cost.reorders, candidate.parameters))


def expected_us(candidates: Iterable[Candidate], nnz: int) -> float:
    """The set-up that trying these adds."""
    return (_LEAST_US + _US_EACH_ENTRY * nnz) * any(map(reorders, candidates))


def unordered_us(rivals: Iterable[Timed]) -> float | None:
    """The best time that needs no reordering."""
    return min((each.time_us for each in rivals if each.time_us and not reorders(each.candidate)), default=None)


def with_break_even(explanation: Explanation, reorder_us: float) -> Explanation:
    if not (reorder_us and explanation.time_us and explanation._unordered_us):
        return explanation
    gain_us = explanation._unordered_us - explanation.time_us
    return dataclasses.replace(
        explanation, break_even_calls=math.ceil(reorder_us / gain_us) if gain_us > 0 else math.inf
    )
