"""The choices for a kernel on plain arrays, and which of them may serve."""

import dataclasses
from collections.abc import Iterable, Iterator

from autotune_lib.database import rejections
from autotune_lib.gpu.compiler import CompileError
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.parameter_check import CannotCheck, ParameterCheck
from autotune_lib.programs.problem import Problem
from autotune_lib.selection import from_records, lookups
from autotune_lib.selection.choice import Basis, Choice
from autotune_lib.selection.options import Options
from autotune_lib.specs.array_spec import ArraySpec
from autotune_lib.specs.table import legal, starting_point

_MOST_CHECKS = 32  # each compiles a kernel


def choices(problem: Problem, spec: ArraySpec, options: Options) -> Iterator[Choice]:
    """Yields the choices for the time objective: records, the vendor, the default, then all legal configurations."""
    cause = "deterministic mode follows no record"
    if not options.deterministic:
        cause = "no record serves these sizes"
        yield from from_records.for_sizes(problem, spec, options)
        yield from (Choice(Candidate(name), Basis.VENDOR, cause) for name in problem.vendor_kernels)
    space = problem.space(spec)
    if start := starting_point(space):
        what = "the spec's default" if start == space.default() else "the legal one nearest to the spec's default"
        yield Choice(Candidate(spec.name, start), Basis.DEFAULT, f"{cause}; this is {what}")
    for configuration in legal(space).configurations():
        why = f"{cause}; the spec's default cannot serve them, and this can"
        yield Choice(Candidate(spec.name, configuration), Basis.DEFAULT, why)


def checked(problem: Problem, spec: ArraySpec, options: Options, found: Iterable[Choice]) -> Iterator[Choice]:
    """The choices that tuning has not found wrong. A tuned user's kernel must pass a check at new sizes.

    Even deterministic mode reads the records of a user's kernel, to learn which configurations are wrong.
    """
    is_read = not (options.deterministic and spec.is_shipped)
    records = lookups.of_kernel(options, spec.name) if is_read else []
    rejected = rejections.read(spec.source_hash).union(*(each.rejected for each in records)) if is_read else set()
    is_tuned = not (spec.is_shipped or spec.is_generated) and any(from_records.is_of(spec, each) for each in records)
    default = starting_point(problem.space(spec)) or {}
    check = ParameterCheck(problem, default, is_default_sound=not spec.is_among(default, rejected))
    mistakes: dict[str, str] = {}
    for choice in found:
        parameters, listed = choice.candidate.parameters, choice.candidate.listed()
        if choice.candidate.is_vendors or (
            choice.basis is Basis.RECORD and (spec.is_shipped or choice.passed_checks == spec.check)
        ):
            yield choice
        elif spec.is_among(parameters, rejected):
            if choice.basis is Basis.DEFAULT and parameters == default:
                raise ValueError(
                    f"{spec.path}: tuning found that the default, {listed}, gives wrong results, and "
                    f"{choice.why.partition(';')[0]}: mend the kernel, change the default, or use the database that "
                    "has its records. If the reference was at fault, tune the same sizes again"
                )
        elif not is_tuned:
            yield choice
        elif listed not in mistakes and len(mistakes) < _MOST_CHECKS:
            if mistake := _mistake(check, choice, is_default=parameters == default):
                mistakes[listed] = f"{listed} is passed over: {mistake}"
            else:
                yield dataclasses.replace(choice, why="; ".join([choice.why, *list(mistakes.values())[:1]]))
    if mistakes:
        raise ValueError(
            f"no configuration of {spec.name} is right for {problem.fingerprint}. {next(iter(mistakes.values()))}"
        )


def _mistake(check: ParameterCheck, choice: Choice, is_default: bool) -> str | None:
    """Returns what is wrong with the choice's results, or None. If no check is possible, only the default passes."""
    try:
        return check.mistake(choice.candidate.parameters)
    except (CannotCheck, MemoryError) as reason:
        return None if is_default else f"it cannot be checked here, because {reason}"
    except (Unsuitable, CompileError) as reason:
        if is_default and isinstance(reason, CompileError):
            raise
        return str(reason)
