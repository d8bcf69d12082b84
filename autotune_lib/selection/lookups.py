"""Reads the databases that the options name. A file that cannot be used gives one warning."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

from autotune_lib import paths
from autotune_lib.database import store
from autotune_lib.database.nearest import Neighbour, is_known_absent, nearest
from autotune_lib.database.records import Record
from autotune_lib.ops.case import Case
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.options import Options

NEIGHBOURS = 16
_path = lru_cache(maxsize=64)(Path)  # a new path is parsed, printed and hashed anew, which takes longer than its `stat`


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


@contextmanager
def tolerated() -> Iterator[None]:
    try:
        yield
    except store.DatabaseError as error:
        warn_once(f"{error}; kernels are chosen without it")


def databases(options: Options) -> list[Path]:
    """The files to look in, in order."""
    if options.database:
        return [_path(options.database)]
    usual = (_path(folder, paths.DATABASE_NAME) for folder in (paths.DEFAULT_RESULTS, paths.PUBLISHED))
    return [path for path in usual if path.exists()]


def records(options: Options, gpu: str, case: Case, fingerprint: str | None) -> Iterator[tuple[list[Record], Path]]:
    """Yields the records that `store.find` returns, with the path, for each database that has any."""
    for path in databases(options):
        if fingerprint and is_known_absent(path, case, fingerprint):
            continue
        found = []
        with tolerated():
            found = store.find(path, gpu, case, fingerprint)
        if found:
            yield found, path


def of_kernel(options: Options, op: str) -> list[Record]:
    """Returns all records of a kernel on plain arrays, in any dtype and on any GPU."""
    found = []
    for path in databases(options):
        with tolerated(), store.reading(path) as connection:
            found += store.select(connection, "WHERE op = ?", [op])
    return found


def neighbours(problem: Problem, options: Options) -> list[Neighbour]:
    """The tuned cases nearest to this one. Deterministic mode reads only the shipped records."""
    found = []
    for path in [_path(paths.PUBLISHED, paths.DATABASE_NAME)] if options.deterministic else databases(options):
        with tolerated():
            found += nearest(path, problem.device.gpu, problem.case, problem.features, NEIGHBOURS)
    return sorted(found, key=lambda neighbour: neighbour.distance)[:NEIGHBOURS]
