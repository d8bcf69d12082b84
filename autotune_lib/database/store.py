"""The SQLite file. It is written whole and renamed into place, so readers need no lock."""

import dataclasses
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from autotune_lib import paths
from autotune_lib.database.records import Record
from autotune_lib.database.table import JSON_COLUMNS, SCHEMA_VERSION, create, has_additions, set_records
from autotune_lib.files import replacing
from autotune_lib.locks import Lease, lease_on
from autotune_lib.ops.case import Case

_RECORDS = TypeAdapter(list[Record])
_WAL_MARK = slice(18, 20)  # in the header of an SQLite file


class DatabaseError(ValueError):
    """A file of records or decisions cannot be used."""


class _LockLost(Exception):
    """The lock has expired and another process has taken it, so the file may have changed."""


def read_all(path: Path) -> list[Record]:
    with reading(path) as connection:
        return select(connection, "")


def check(path: Path) -> None:
    """Raises for a file that is no database of ours, without reading all of it."""
    with reading(path) as connection:
        select(connection, "ORDER BY rowid DESC LIMIT 1")


def find(path: Path, gpu: str, case: Case, fingerprint: str | None) -> list[Record]:
    """The records of a case, for one fingerprint or all. Those of `gpu` come first, and each part is sorted by time."""
    wanted = dataclasses.asdict(case) | ({"fingerprint": fingerprint} if fingerprint else {})
    # The unary plus stops SQLite from using the index `by_case` when the fingerprint's index finds far fewer rows.
    condition = " AND ".join(f"{'+' * (column == 'op' and bool(fingerprint))}{column} = ?" for column in wanted)
    with reading(path) as connection:
        return select(connection, f"WHERE {condition} ORDER BY gpu != ?, time_us", [*wanted.values(), gpu])


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns whatever a damaged file causes into a DatabaseError."""
    try:
        yield
    except (sqlite3.Error, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        reason = str(error).splitlines()[0] if os.path.exists(path) else "there is no such file"
        if os.path.isdir(path):
            reason = f"it is a folder, so name the file {paths.DATABASE_NAME} in it"
        with suppress(OSError), path.open("rb") as file:
            if file.read(_WAL_MARK.stop)[_WAL_MARK] == b"\2\2":
                reason = "it is in WAL mode, which needs locks: run `PRAGMA journal_mode = DELETE` on it"
        raise DatabaseError(f"the database {path} cannot be read: {reason}") from None


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&nolock=1", uri=True)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    with explained(path), closing(_connect(path)) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise ValueError(f"it has format {version}, from a newer release: upgrade autotune_lib")
        yield connection


def select(connection: sqlite3.Connection, clause: str, values: Sequence[object] = ()) -> list[Record]:
    cursor = connection.execute(f"SELECT * FROM records {clause}", values)
    columns = [column[0] for column in cursor.description]
    rows = [dict(zip(columns, row, strict=True)) for row in cursor]
    for column in (column for column in JSON_COLUMNS if column in columns):
        parsed = cache(from_json)  # a subject's records share their features and versions
        for row in rows:
            row[column] = parsed(row[column])
    return _RECORDS.validate_python(rows)


def by_subject(records: Iterable[Record]) -> dict[Any, list[Record]]:
    found = defaultdict(list)
    for record in records:
        found[record.subject].append(record)
    return found


def _best_of(sources: Iterable[Iterable[Record]]) -> list[Record]:
    """Keeps one set of records for each subject. It prefers measured to replayed, then newer, then a later source.

    A user's sparse kernel keeps its own best records, since it may not have raced in that set.
    """

    def rank(records: list[Record]) -> tuple[bool, str]:
        return max(
            ((each.origin == "measured", each.measured_at or each.date) for each in records), default=(False, "")
        )

    def of_own(records: list[Record], kernel: str) -> list[Record]:
        return [each for each in records if each.runs_own_sparse_kernel and each.kernel == kernel]

    chosen: dict[Any, list[Record]] = {}
    for source in sources:
        for subject, records in by_subject(source).items():
            older, newer = sorted((chosen.get(subject, records), records), key=rank)
            for kernel in dict.fromkeys(each.kernel for each in older if each.runs_own_sparse_kernel):
                if rank(kept := of_own(older, kernel)) > rank(outdated := of_own(newer, kernel)):
                    newer = [each for each in newer if each not in outdated] + kept
            chosen[subject] = newer
    return [record for records in chosen.values() for record in records]


def merge_into(path: Path, *sources: Iterable[Record]) -> list[Record]:
    """Adds the records, keeping the best set for each subject. Returns all that the file then holds."""
    added = [list(source) for source in sources]
    return update(path, lambda records: _best_of([records, *added]))


def update(path: Path, change: Callable[[list[Record]], list[Record]]) -> list[Record]:
    """Applies `change` under a lock, and again if that expires. An unreadable file is left alone."""
    try:
        while True:
            with suppress(_LockLost), lease_on(path) as lease:
                records = change(read_all(path) if path.exists() else [])
                _write(path, records, lease)
                return records
    except (sqlite3.Error, OSError) as error:
        raise DatabaseError(f"the database {path} cannot be written, and is left as it was: {error}") from None


def write_all(path: Path, records: Iterable[Record]) -> None:
    wanted = list(records)
    update(path, lambda _: wanted)


def _write(path: Path, records: list[Record], lease: Lease) -> None:
    """Writes the file anew, with no free pages. If the user has added to the database, a copy is edited instead."""
    with replacing(path) as scratch:
        with closing(sqlite3.connect(f"{scratch.as_uri()}?nolock=1", uri=True)) as new:
            new.execute("PRAGMA journal_mode = OFF")
            is_copied = False
            if path.exists():
                with closing(_connect(path)) as old:
                    if is_copied := has_additions(old):
                        old.backup(new)
            create(new)
            set_records(new, select(new, "ORDER BY rowid") if is_copied else [], records)
            new.commit()
        if not lease.is_held():
            raise _LockLost
