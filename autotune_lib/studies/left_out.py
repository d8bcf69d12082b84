"""A database in which the matrix under test has no record."""

from collections.abc import Iterable
from pathlib import Path

from autotune_lib.database import store
from autotune_lib.database.records import Record


def database_without(records: Iterable[Record], fingerprint: str, folder: Path) -> Path:
    path = folder / f"without-{fingerprint}.sqlite"
    store.merge_into(path, (record for record in records if record.fingerprint != fingerprint))
    return path
