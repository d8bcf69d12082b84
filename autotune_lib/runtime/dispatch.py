"""Picks a kernel: the fastest record for this very structure, or else a default from its features."""

import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.binding import Problem, source_hash
from autotune_lib.ops.operation import Bound
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.options import Options
from autotune_lib.specs.spec import specs_for


def databases(options: Options) -> list[Path]:
    """The files to look in, in order."""
    if options.database:
        return [Path(options.database)]
    usual = (folder / paths.DATABASE_NAME for folder in (paths.DEFAULT_RESULTS, paths.PUBLISHED))
    return [path for path in usual if path.exists()]


def choose(problem: Problem, fingerprint: str, options: Options) -> tuple[Explanation, Bound]:
    for choice in _choices(problem, fingerprint, options):
        try:
            return choice, problem.bind(choice._candidate)
        except Unsuitable:
            continue
    raise ValueError(f"no {problem.case.op} kernel can take this matrix in {problem.case.dtype}")


def _choices(problem: Problem, fingerprint: str, options: Options) -> Iterator[Explanation]:
    """From the best founded to the least."""
    if options.deterministic:
        yield from _defaults(problem, "deterministic mode reads no database")
        return
    hints = []
    for path in databases(options):
        try:
            records = store.find(path, problem.device.gpu.model, problem.case, fingerprint)
        except store.DatabaseError as error:
            _warn_once(f"{error}; kernels are chosen without it")
            continue
        # Only the winner counts. If it cannot be used, a slower record is no better founded than a default.
        choice = _from_record(problem, records[0], path) if records else None
        if choice and choice.basis == "record":
            yield choice
        elif choice:
            hints.append(choice)
    yield from hints
    yield from _defaults(problem, f"no usable record for this matrix on the {problem.device.gpu.model}")


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _from_record(problem: Problem, record: Record, path: Path) -> Explanation | None:
    if not problem.accepts(record.candidate):
        return None
    if source_hash(record.candidate) != record.source_hash:
        why = f"fastest on this matrix before the kernel was edited, in {path}; tune again to confirm it"
        return Explanation(record.kernel, record.parameters, "hint", why)
    why = f"fastest on this matrix, {record.origin} on the {record.gpu}, in {path}"
    return Explanation(record.kernel, record.parameters, "record", why, record.time_us, record.vendor, record.vendor_us)


def _defaults(problem: Problem, cause: str) -> Iterator[Explanation]:
    specs = specs_for(problem.case.op, problem.case.dtype)
    rules = [(spec.file.untuned, spec) for spec in specs if spec.file.untuned]
    for rule, spec in sorted(rules, key=lambda pair: pair[0].rank):
        space = problem.space(spec)
        if space.serves_untuned() and space.is_legal(configuration := space.default()):
            scope = "any matrix" if rule.when == "1" else f"matrices with {rule.when}"
            yield Explanation(spec.name, configuration, "default", f"{cause}; this is the default for {scope}")
