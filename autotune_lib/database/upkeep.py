"""Merging, exporting and pruning whole databases."""

import csv
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from autotune_lib.database import store
from autotune_lib.database.records import Record


def _by_subject(records: Iterable[Record]) -> dict[Any, list[Record]]:
    found = defaultdict(list)
    for record in records:
        found[record.subject].append(record)
    return found


def merged(files: Sequence[Path]) -> list[Record]:
    """For each subject, measured records come before replayed ones, then the newer, then those of the later file."""

    def rank(records: list[Record]) -> tuple[bool, str]:
        return records[0].origin == "measured", records[0].date

    chosen: dict[Any, list[Record]] = {}
    for file in files:
        for subject, records in _by_subject(store.read_all(file)).items():
            chosen[subject] = max(records, chosen.get(subject, records), key=rank)
    return [record for records in chosen.values() for record in records]


def pruned(records: Iterable[Record], is_stale: Callable[[Record], bool]) -> list[Record]:
    """A subject goes whole if its fastest record is stale, since the next would pass for a winner."""
    subjects = (each for each in _by_subject(records).values() if not is_stale(min(each, key=lambda r: r.time_us)))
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
    return json.dumps(value) if isinstance(value, dict) else value
