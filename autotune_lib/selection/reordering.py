"""What reordering a matrix's rows costs, and when it is worth that."""

from collections import deque
from collections.abc import Iterable
from typing import Protocol

from autotune_lib.matrix.formats import FORMATS
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.communities import communities
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.expressions import evaluate
from autotune_lib.specs.registry import spec_named
from autotune_lib.specs.spec import Spec

HANDICAP = 1.03  # a reordering is kept only if it gives at least this speed-up
# The least time, and the time for each entry, as on an H100.
_CLUSTERING_US, _COMMUNITIES_US = (30_000, 0.003), (4000, 0.00025)
_without_communities = deque[str](maxlen=256)  # fingerprints


class Timed(Protocol):
    @property
    def candidate(self) -> Candidate: ...

    @property
    def time_us(self) -> float | None: ...


def _reordering_specs(candidate: Candidate) -> list[Spec]:
    kernels = ((spec_named(each.kernel), each.parameters) for each in candidate.kernels())
    return [spec for spec, parameters in kernels if spec and evaluate(spec.file.cost.reorders, parameters)]


def reorders(candidate: Candidate) -> bool:
    """Whether any of the candidate's kernels reorders the rows. `Problem.accepts` must have passed the candidate."""
    return bool(_reordering_specs(candidate))


def handicap(candidate: Candidate) -> float:
    return HANDICAP if reorders(candidate) else 1


def uses_communities(spec: Spec) -> bool:
    """Whether the kernel reorders the rows by communities. Any other kernel that reorders rows clusters them."""
    return spec.file.cost.reorders != "0" and FORMATS[spec.file.format.name].takes_communities is not None


def expected_us(candidates: Iterable[Candidate], nnz: int) -> float:
    """The time that finding the row orders of these candidates takes."""
    specs = (spec for candidate in candidates for spec in _reordering_specs(candidate))
    costs = {_COMMUNITIES_US if uses_communities(spec) else _CLUSTERING_US for spec in specs}
    return sum(least + each * nnz for least, each in costs)


def communities_us(nnz: int) -> float:
    return _COMMUNITIES_US[0] + _COMMUNITIES_US[1] * nnz


def look_for_communities(uploaded: Problem) -> None:
    """Finds the order by communities, or notes that the matrix has none. Call it inside `device.setup`."""
    if may_have_communities(uploaded) and communities(uploaded.device, uploaded.matrix)[0] is None:
        _without_communities.append(uploaded.fingerprint)


def may_have_communities(problem: Problem) -> bool:
    is_square = problem.features["rows"] == problem.features["cols"]
    return is_square and not (problem.fingerprint and problem.fingerprint in _without_communities)


def unordered_us(rivals: Iterable[Timed]) -> float | None:
    """The best time that needs no reordering."""
    return min((each.time_us for each in rivals if each.time_us and not reorders(each.candidate)), default=None)
