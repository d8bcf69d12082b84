"""The SQLite file. It is written whole and renamed into place, so readers need no lock."""

import dataclasses
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from autotune_lib.database.records import Record
from autotune_lib.files import replacing
from autotune_lib.locks import turn_with
from autotune_lib.ops.case import Case

SCHEMA_VERSION = 1

_SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA user_version = {SCHEMA_VERSION};
CREATE TABLE records (
    gpu TEXT NOT NULL, op TEXT NOT NULL, dtype TEXT NOT NULL, variant TEXT NOT NULL, width INTEGER NOT NULL,
    layout TEXT NOT NULL, fingerprint TEXT NOT NULL, kernel TEXT NOT NULL, source_hash TEXT NOT NULL,
    parameters TEXT NOT NULL, time_us REAL NOT NULL, energy_uj REAL, vendor TEXT, vendor_us REAL,
    matrix TEXT NOT NULL, features TEXT NOT NULL, versions TEXT NOT NULL, date TEXT NOT NULL, origin TEXT NOT NULL,
    slowdowns TEXT NOT NULL, reading TEXT NOT NULL, other_processes INTEGER, owner TEXT NOT NULL,
    rejected TEXT NOT NULL, default_us REAL, checked TEXT NOT NULL, legal_when TEXT NOT NULL
);
CREATE INDEX by_subject ON records (fingerprint, gpu, op, dtype);
CREATE INDEX by_case ON records (op, dtype, variant, width);
"""
_COLUMNS = tuple(Record.model_fields)
_RECORDS = TypeAdapter(list[Record])
_JSON_COLUMNS = ("parameters", "features", "versions", "slowdowns", "reading", "rejected")


class DatabaseError(ValueError):
    """A file of records or decisions cannot be used."""


def read_all(path: Path) -> list[Record]:
    with reading(path) as connection:
        return select(connection, "")


def check(path: Path) -> None:
    """Raises for a file that is no database of ours, without reading all of it."""
    with reading(path) as connection:
        select(connection, "ORDER BY rowid DESC LIMIT 1")


def find(path: Path, gpu: str, case: Case, fingerprint: str | None) -> list[Record]:
    """The records of a case on one structure or all, fastest first: those of `gpu`, and then those of other models."""
    wanted = dataclasses.asdict(case) | ({"fingerprint": fingerprint} if fingerprint else {})
    # The plus keeps SQLite from the index of cases where that of structures finds far fewer rows.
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
        raise DatabaseError(f"the database {path} cannot be read: {reason}") from None


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    with (
        explained(path),
        closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&nolock=1", uri=True)) as connection,
    ):
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise ValueError(f"it has format {version}, from a newer release: upgrade autotune_lib")
        yield connection


def select(connection: sqlite3.Connection, clause: str, values: Sequence[object] = ()) -> list[Record]:
    cursor = connection.execute(f"SELECT * FROM records {clause}", values)
    columns = [column[0] for column in cursor.description]
    rows = [dict(zip(columns, row, strict=True)) for row in cursor]
    for column in (column for column in _JSON_COLUMNS if column in columns):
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
    """For each subject, measured records come before replayed ones, then the newer, then those of the later source."""

    def rank(records: list[Record]) -> tuple[bool, str]:
        return records[0].origin == "measured", records[0].date

    chosen: dict[Any, list[Record]] = {}
    for source in sources:
        for subject, records in by_subject(source).items():
            chosen[subject] = max(records, chosen.get(subject, records), key=rank)
    return [record for records in chosen.values() for record in records]


def merge_into(path: Path, *sources: Iterable[Record]) -> list[Record]:
    """Returns all that the file then holds."""
    return update(path, lambda records: _best_of([records, *sources]))


def update(path: Path, change: Callable[[list[Record]], list[Record]]) -> list[Record]:
    """Processes take turns, so none loses another's records. A file that cannot be read is left alone."""
    with turn_with(path):
        write_all(path, records := change(read_all(path) if path.exists() else []))
    return records


def write_all(path: Path, records: Iterable[Record]) -> None:
    rows = [
        [json.dumps(value) if column in _JSON_COLUMNS else value for column, value in record.model_dump().items()]
        for record in records
    ]
    try:
        with (
            replacing(path) as scratch,
            closing(sqlite3.connect(f"{scratch.as_uri()}?nolock=1", uri=True)) as connection,
        ):
            connection.executescript(_SCHEMA)
            marks = ", ".join("?" * len(_COLUMNS))
            connection.executemany(f"INSERT INTO records ({', '.join(_COLUMNS)}) VALUES ({marks})", rows)
            connection.commit()
    except (sqlite3.Error, OSError) as error:
        raise DatabaseError(f"the database {path} cannot be written, and is left as it was: {error}") from None
