"""Records as tables for other programs."""

import csv
import json
from collections.abc import Iterable
from typing import IO, Any

from autotune_lib.database.records import Record


def write_jsonl(records: Iterable[Record], file: IO[str]) -> None:
    file.writelines(record.model_dump_json() + "\n" for record in records)


def write_csv(records: Iterable[Record], file: IO[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(Record.model_fields)
    writer.writerows(map(_cell, record.model_dump().values()) for record in records)


def _cell(value: Any) -> Any:
    """A value as a CSV cell. Text that starts like a formula gets a leading quote, or a spreadsheet would run it."""
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r"))):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, dict | list) else value


def write_t4(records: Iterable[Record], file: IO[str]) -> None:
    """The Open Autotuning Results Schema, in the units that Kernel Tuner gives it."""
    results = [_t4_result(record) for record in records]
    json.dump({"schema_version": "1.0.0", "metadata": {"timeunit": "milliseconds"}, "results": results}, file, indent=1)
    file.write("\n")


def _t4_result(record: Record) -> dict[str, Any]:
    """One T4 result. The schema has no field for the GPU, case, matrix or kernel, so they go in `context`."""
    measurements = [{"name": "time", "value": record.time_us / 1e3, "unit": "ms"}]
    if record.energy_uj:
        measurements.append({"name": "energy", "value": record.energy_uj / 1e6, "unit": "J"})
    return {
        "timestamp": record.date,
        "configuration": record.parameters,
        "objectives": ["time"],
        "times": {},
        "invalidity": "correct",
        "correctness": 1,
        "measurements": measurements,
        "context": record.model_dump(include={"gpu", "op", "dtype", "variant", "width", "matrix", "kernel", "origin"}),
    }
