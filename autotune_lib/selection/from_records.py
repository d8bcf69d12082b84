"""The choices that campaigns' records give: for a matrix, for a kernel on plain arrays, and for an energy objective."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune_lib import paths
from autotune_lib.database import objectives
from autotune_lib.database.records import Record
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.symmetry import SYMMETRIC
from autotune_lib.selection import lookups
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.options import Options
from autotune_lib.selection.reordering import reorders, unordered_us
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.hashes import OWN

_NEAR = math.log(4)  # a record can be a hint if no size differs by more than a factor of 4


def _measured(record: Record, why: str, **evidence: Any) -> Choice:
    times = (record.time_us, record.vendor, record.vendor_us)
    return Choice(
        record.candidate,
        Basis.RECORD,
        why,
        *times,
        default_us=record.default_us,
        is_settled=True,
        passed_checks=record.passed_checks,
        **evidence,
    )


def _still_counts(problem: Problem, record: Record) -> bool:
    """Whether a record counts: not if its kernel is unknown here, is for other values, or is a user's edited one."""
    candidate = record.candidate
    if not problem.knows(candidate) or problem.needs_symmetry(candidate):
        return False
    return OWN not in record.source_hash or problem.is_current(candidate, record.source_hash)


def for_matrix(problem: Problem, options: Options) -> Iterator[Choice]:
    """Yields each database's winner for this exact structure and case, from this GPU model or else from another.

    TF32 is optional, so records without it count too. So do records without wide values, which no campaign tunes.
    """
    model = problem.device.gpu.model
    for case in dict.fromkeys([problem.case, problem.case.without("tf32").without("wide")]):
        for found, path in lookups.records(options, model, case, problem.fingerprint):
            # Only the winner counts. If it cannot be used, a slower record is no better founded than an estimate.
            winner = next((each for each in found if _still_counts(problem, each)), None)
            if not (winner and problem.accepts(winner.candidate)):
                continue
            # A shipped record of other values has not met the kernels for symmetric ones, which the estimate knows.
            if path.parent == paths.PUBLISHED and winner.features.get(SYMMETRIC, 1) < problem.variables[SYMMETRIC]:
                continue
            if winner.gpu != model:
                why = f"fastest on this matrix on another model, the {winner.gpu}, in {path}"
                yield Choice(winner.candidate, Basis.HINT, why)
            elif not problem.is_current(winner.candidate, winner.source_hash):
                why = f"fastest on this matrix before the kernel was edited, in {path}; tune again to confirm it"
                yield Choice(winner.candidate, Basis.HINT, why)
            elif not winner.knows_the_vendor:
                why = f"fastest on this matrix beside another cuSPARSE, {winner.versions['cusparse']}, in {path}"
                yield Choice(winner.candidate, Basis.HINT, why)
            else:
                rivals = (each for each in found if each.gpu == model and problem.accepts(each.candidate))
                why = f"fastest on this matrix, {winner.origin} on the {model}, in {path}"
                yield _measured(winner, why, unordered_us=unordered_us(rivals) if reorders(winner.candidate) else None)


def is_of(spec: ArraySpec, record: Record) -> bool:
    """Whether a record with the spec's name is of this source, or of this spec file before an edit."""
    is_same_kind = record.variant == ("shipped" if spec.is_shipped else "own")
    return is_same_kind and (record.owner in ("", spec.owner) or record.source_hash in spec.hashes)


def for_sizes(problem: Problem, spec: ArraySpec, options: Options) -> Iterator[Choice]:
    """Yields a choice for every record that a kernel on plain arrays may follow, the nearest sizes first."""
    model, sizes = problem.device.gpu.model, problem.features.items()

    def distance(record: Record) -> float:
        return max((abs(math.log(max(1, size) / record.features.get(name, 1))) for name, size in sizes), default=0)

    def may_follow(record: Record) -> bool:
        # Our defaults are tested and follow the sizes. A user's may be one that tuning found to be wrong.
        return (
            is_of(spec, record)
            and (distance(record) <= _NEAR or not spec.is_shipped)
            and problem.accepts(record.candidate)
        )

    files = list(lookups.records(options, model, problem.case, None))
    near = [(record, rank, path) for rank, (found, path) in enumerate(files) for record in found if may_follow(record)]

    def order(entry: tuple[Record, int, Path]) -> tuple[Any, ...]:
        record, rank, _ = entry
        handicap = options.margin if record.candidate.is_vendors else 1  # ours must beat the vendor by the margin
        is_edited = not spec.is_shipped and not problem.is_current(record.candidate, record.source_hash)
        place = (is_edited, record.gpu != model, distance(record), rank, record.fingerprint)
        return *place, record.owner != spec.owner, record.time_us * handicap

    for record, _, path in sorted(near, key=order):
        is_vendors = record.candidate.is_vendors
        verdict = f"none of ours took at most {options.margin:g} times its time" if is_vendors else "our fastest"
        why = f"{verdict} for {record.matrix}, {record.origin} on the {record.gpu}, in {path}"
        if not problem.is_current(record.candidate, record.source_hash):
            yield Choice(record.candidate, Basis.HINT, f"{why}, before the kernel was edited")
        elif (record.gpu, record.fingerprint) != (model, problem.fingerprint):
            yield Choice(record.candidate, Basis.HINT, why)
        else:
            yield _measured(record, why)


def for_energy(problem: Problem, options: Options) -> Iterator[Choice]:
    """The measured records, the best for the objective first. Only unedited kernels on this input and GPU count."""
    model = problem.device.gpu.model
    for found, path in lookups.records(options, model, problem.case, problem.fingerprint):
        usable = (record for record in found if record.gpu == model and problem.accepts(record.candidate))
        current = [record for record in usable if problem.is_current(record.candidate, record.source_hash)]
        measured = [record for record in current if record.energy_uj]
        if all(record.candidate.is_vendors for record in measured) and len(measured) < len(found):
            continue  # the vendor would win for want of a rival
        vendor_uj = next((record.energy_uj for record in measured if record.kernel == record.vendor), None)
        goal = objectives.described(options.objective, options.max_slowdown)
        for record in objectives.ranked(current, options.objective, options.max_slowdown):
            why = f"the {goal} among {len(measured)} records, {record.origin} on the {model}, in {path}"
            choice = _measured(record, why, energy_uj=record.energy_uj, vendor_uj=vendor_uj)
            is_comparable = not problem.has_matrix or record.knows_the_vendor
            yield choice if is_comparable else dataclasses.replace(choice, vendor=None, vendor_us=None, vendor_uj=None)
