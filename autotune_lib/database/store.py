"""The SQLite file. It is written whole and renamed into place, so readers need no lock."""

import dataclasses
import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from autotune_lib.database.records import Record
from autotune_lib.files import replacing
from autotune_lib.ops.case import Case

SCHEMA_VERSION = 1

_SCHEMA = f"""
PRAGMA user_version = {SCHEMA_VERSION};
CREATE TABLE records (
    gpu TEXT NOT NULL, op TEXT NOT NULL, dtype TEXT NOT NULL, variant TEXT NOT NULL, width INTEGER NOT NULL,
    layout TEXT NOT NULL, fingerprint TEXT NOT NULL, kernel TEXT NOT NULL, source_hash TEXT NOT NULL,
    parameters TEXT NOT NULL, time_us REAL NOT NULL, energy_uj REAL, vendor TEXT, vendor_us REAL,
    matrix TEXT NOT NULL, features TEXT NOT NULL, versions TEXT NOT NULL, date TEXT NOT NULL, origin TEXT NOT NULL
);
CREATE INDEX by_subject ON records (fingerprint, gpu, op, dtype);
"""
_COLUMNS = tuple(Record.model_fields)
_JSON_COLUMNS = ("parameters", "features", "versions")


class DatabaseError(ValueError):
    """The file is not a database that this release can read."""


def read_all(path: Path) -> list[Record]:
    return _select(path, "", ())


def find(path: Path, gpu: str, case: Case, fingerprint: str) -> list[Record]:
    """The records of one subject, fastest first."""
    wanted = {"gpu": gpu, "fingerprint": fingerprint, **dataclasses.asdict(case)}
    condition = " AND ".join(f"{column} = ?" for column in wanted)
    return _select(path, f"WHERE {condition} ORDER BY time_us", list(wanted.values()))


def _select(path: Path, clause: str, values: Sequence[object]) -> list[Record]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise ValueError(f"it has format {version}, from a newer release: upgrade autotune_lib")
            rows = connection.execute(f"SELECT {', '.join(_COLUMNS)} FROM records {clause}", values).fetchall()
        return [_record(dict(zip(_COLUMNS, row, strict=True))) for row in rows]
    except (sqlite3.Error, ValueError, TypeError) as error:
        reason = str(error).splitlines()[0] if path.exists() else "there is no such file"
        raise DatabaseError(f"the database {path} cannot be read: {reason}") from None


def _record(row: dict[str, str]) -> Record:
    return Record.model_validate(row | {column: json.loads(row[column]) for column in _JSON_COLUMNS})


def merge_into(path: Path, records: Iterable[Record]) -> None:
    """Replaces the subjects of `records` and keeps the rest. A file that cannot be read is left alone."""
    new = list(records)
    subjects = {record.subject for record in new}
    kept = [record for record in read_all(path) if record.subject not in subjects] if path.exists() else []
    rows = [
        [json.dumps(value) if column in _JSON_COLUMNS else value for column, value in record.model_dump().items()]
        for record in kept + new
    ]
    with replacing(path) as scratch, closing(sqlite3.connect(scratch)) as connection:
        connection.executescript(_SCHEMA)
        marks = ", ".join("?" * len(_COLUMNS))
        connection.executemany(f"INSERT INTO records ({', '.join(_COLUMNS)}) VALUES ({marks})", rows)
        connection.commit()
