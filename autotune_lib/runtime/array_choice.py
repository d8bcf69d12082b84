"""Picks the parameters of a kernel on plain arrays, from the best founded to the least."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune_lib.database import rejections
from autotune_lib.database.records import Record
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.array_problem import ArrayProblem, sizes_label
from autotune_lib.ops.operation import Candidate
from autotune_lib.runtime import energy_choice, knowledge
from autotune_lib.runtime.explanation import Explanation, listed
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.workload import Choice
from autotune_lib.specs.table import legal

_NEAR = math.log(4)  # a record is a hint if no size differs by more


def choose(problem: ArrayProblem, options: Options) -> Choice:
    frugal = energy_choice.from_records(problem, sizes_label(problem.features), options)
    for_time = (energy_choice.admitted(each, problem.case, options) for each in _choices(problem, options))
    for explanation in itertools.chain(frugal, for_time):
        try:
            return Choice(explanation, problem.bind(explanation._candidate))
        except Unsuitable:
            continue
    raise ValueError(f"no configuration of {problem.spec.name} can be launched for {sizes_label(problem.features)}")


def _choices(problem: ArrayProblem, options: Options) -> Iterator[Explanation]:
    """Even deterministic mode reads the records of a user's kernel, for what was found wrong."""
    spec, is_read = problem.spec, not (options.deterministic and problem.spec.is_shipped)
    rejected = rejections.read(spec.source_hash) | knowledge.rejected(options, spec.name) if is_read else set()

    cause = "deterministic mode follows no record"
    if not options.deterministic:
        cause = "no record is near these sizes"
        found = _from_records(problem, options)
        yield from (each for each in found if each.basis == "record" or spec.token(each.parameters) not in rejected)
        yield from (Explanation(name, {}, "vendor", cause) for name in problem.vendor_kernels)
    space, name = problem.space(spec), spec.name
    if space.is_legal(default := space.default()):
        if spec.token(default) in rejected:
            raise ValueError(
                f"{spec.path}: tuning found that the default, {listed(Candidate(name, default))}, gives wrong results, "
                f"and {cause}: mend the kernel, change the default, or use the database that has its records"
            )
        yield Explanation(name, default, "default", f"{cause}; this is the spec's default")
    for configuration in legal(space).configurations():
        if spec.token(configuration) not in rejected:
            yield Explanation(name, configuration, "default", f"{cause}; the spec's default cannot run, and this can")


def _distance(problem: ArrayProblem, record: Record) -> float:
    sizes = problem.features.items()
    return max((abs(math.log(max(1, size) / record.features.get(name, 1))) for name, size in sizes), default=0)


def _may_follow(problem: ArrayProblem, record: Record) -> bool:
    """Whether a record with its name is of this very source, or of this spec file before an edit."""
    return record.owner in ("", problem.spec.owner) or record.source_hash == problem.spec.source_hash


def _from_records(problem: ArrayProblem, options: Options) -> Iterator[Explanation]:
    model, exact = problem.device.gpu.model, sizes_label(problem.features)
    # Our defaults are tested and follow the sizes. A user's may be one that tuning found to be wrong.
    reach = _NEAR if problem.spec.is_shipped else math.inf
    near = [
        (record, path)
        for found, path in knowledge.records(options, model, problem.case, None)
        for record in found
        if _may_follow(problem, record) and _distance(problem, record) <= reach and problem.accepts(record.candidate)
    ]

    def order(pair: tuple[Record, Path]) -> tuple[Any, ...]:
        record, path = pair
        handicap = options.margin if record.candidate.is_vendors else 1  # the guardrail
        is_edited = not problem.spec.is_shipped and problem.source_hash(record.candidate) != record.source_hash
        place = (is_edited, record.gpu != model, _distance(problem, record), paths.index(path), record.fingerprint)
        return *place, record.owner != problem.spec.owner, record.time_us * handicap

    paths = [path for _, path in near]
    for record, path in sorted(near, key=order):
        kernel, is_vendors = (record.kernel, record.parameters), record.candidate.is_vendors
        verdict = f"none of ours took at most {options.margin:g} times its time" if is_vendors else "our fastest"
        why = f"{verdict} for {record.matrix}, {record.origin} on the {record.gpu}, in {path}"
        if problem.source_hash(record.candidate) != record.source_hash:
            yield Explanation(*kernel, "hint", f"{why}, before the kernel was edited")
        elif (record.gpu, record.fingerprint) != (model, exact):
            yield Explanation(*kernel, "hint", why)
        else:
            yield Explanation(*kernel, "record", why, record.time_us, record.vendor, record.vendor_us)
