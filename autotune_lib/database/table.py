"""The SQL table of records. Its updates preserve whatever a user has added to the database."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from autotune_lib.database.records import Record

SCHEMA_VERSION = 1
JSON_COLUMNS = ("parameters", "features", "versions", "slowdowns", "reading", "rejected")

_COLUMNS = tuple(Record.model_fields)
_TYPES = dict.fromkeys(_COLUMNS, "TEXT NOT NULL") | {
    **{"width": "INTEGER NOT NULL", "time_us": "REAL NOT NULL", "other_processes": "INTEGER", "vendor": "TEXT"},
    **dict.fromkeys(("energy_uj", "vendor_us", "default_us"), "REAL"),
}
_INDEXES = {"by_subject": "fingerprint, gpu, op, dtype", "by_case": "op, dtype, variant, width"}


def _stored(column: str, value: Any) -> Any:
    return json.dumps(value) if column in JSON_COLUMNS else value


def _row(record: Record) -> list[Any]:
    return [_stored(column, value) for column, value in record.model_dump().items()]


def _defaults(connection: sqlite3.Connection) -> dict[str, str | None]:
    """Each column of the table, with its default as SQL."""
    return dict(connection.execute("SELECT name, dflt_value FROM pragma_table_xinfo('records')"))


def has_additions(connection: sqlite3.Connection) -> bool:
    """Whether the database has a table, column, index, view or trigger that is not ours."""
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    return bool(names - {"records", *_INDEXES} or _defaults(connection).keys() - _COLUMNS)


def create(connection: sqlite3.Connection) -> None:
    """Creates the table, columns and indexes that are missing, as in a database of an earlier release."""
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
    connection.execute(f"CREATE TABLE IF NOT EXISTS records ({', '.join(map(' '.join, _TYPES.items()))})")
    present = _defaults(connection)
    for column in (column for column in _COLUMNS if column not in present):
        (default,) = connection.execute("SELECT quote(?)", [_stored(column, Record.model_fields[column].default)])
        connection.execute(f"ALTER TABLE records ADD COLUMN {column} {_TYPES[column]} DEFAULT {default[0]}")
    for name, columns in _INDEXES.items():
        connection.execute(f"CREATE INDEX IF NOT EXISTS {name} ON records ({columns})")


def set_records(connection: sqlite3.Connection, present: Sequence[Record], wanted: Sequence[Record]) -> None:
    """Changes the table from `present`, its rows in order, to `wanted`. Equal rows are untouched and fire no trigger.

    A configuration that was measured again keeps its row, and with that the values of the user's columns.
    """
    rowids = [rowid for (rowid,) in connection.execute("SELECT rowid FROM records ORDER BY rowid")]
    left = dict(zip(rowids, present, strict=True))
    _, changed = _paired(left, wanted, Record.model_dump_json)
    measured_again, new = _paired(
        left, changed, lambda r: (r.subject, r.kernel, json.dumps(r.parameters, sort_keys=True))
    )
    _remove(connection, list(left))
    columns, marks = ", ".join(_COLUMNS), ", ".join("?" * len(_COLUMNS))
    connection.executemany(
        f"UPDATE records SET ({columns}) = ({marks}) WHERE rowid = ?",
        ([*_row(record), rowid] for rowid, record in measured_again.items()),
    )
    connection.executemany(f"INSERT INTO records ({columns}) VALUES ({marks})", map(_row, new))


def _paired(
    rows: dict[int, Record], records: Sequence[Record], key: Callable[[Record], Hashable]
) -> tuple[dict[int, Record], list[Record]]:
    """Matches records to rows by `key`, and removes the matched rows from `rows`.

    Returns the matched records by rowid, and a list of the unmatched ones.
    """
    free, pairs, others = defaultdict(list), {}, []
    for rowid, record in reversed(rows.items()):
        free[key(record)].append(rowid)
    for record in records:
        if rows and (rowids := free.get(key(record))):
            pairs[rowid := rowids.pop()] = record
            del rows[rowid]
        else:
            others.append(record)
    return pairs, others


def _remove(connection: sqlite3.Connection, rowids: Sequence[int]) -> None:
    """Deletes the rows. One with a value in a column that the user added is saved in the table `removed_records`."""
    own = {name: default for name, default in _defaults(connection).items() if name not in _COLUMNS}
    tests = ('"{}" IS NOT ({})'.format(name.replace('"', '""'), default or "NULL") for name, default in own.items())
    query = f"SELECT * FROM records WHERE rowid = ? AND ({' OR '.join(tests) or 0})"
    for rowid in rowids:
        cursor = connection.execute(query, [rowid])
        if row := cursor.fetchone():
            fields = dict(zip((column[0] for column in cursor.description), row, strict=True))
            connection.execute("CREATE TABLE IF NOT EXISTS removed_records (record TEXT NOT NULL)")
            connection.execute(
                "INSERT INTO removed_records (record) VALUES (?)", [json.dumps(fields, default=bytes.hex)]
            )
        connection.execute("DELETE FROM records WHERE rowid = ?", [rowid])
