"""Exporting and pruning whole databases."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import IO, Any

from autotune_lib.database import store
from autotune_lib.database.records import Record


def pruned(records: Iterable[Record], is_stale: Callable[[Record], bool]) -> list[Record]:
    """A subject goes whole if its fastest record is stale, since the next would pass for a winner."""
    subjects = (each for each in store.by_subject(records).values() if not is_stale(min(each, key=lambda r: r.time_us)))
    return [record for each in subjects for record in each if not is_stale(record)]


def write_jsonl(records: Iterable[Record], file: IO[str]) -> None:
    file.writelines(record.model_dump_json() + "\n" for record in records)


def write_csv(records: Iterable[Record], file: IO[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(Record.model_fields)
    writer.writerows(map(_cell, record.model_dump().values()) for record in records)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r"))):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, dict | list) else value
