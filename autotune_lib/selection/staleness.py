"""Finds and leaves out the records of kernels that have been edited since."""

from collections.abc import Callable, Iterable

from autotune_lib.database import store
from autotune_lib.database.records import Record
from autotune_lib.specs.array_spec import load_array_spec, shipped
from autotune_lib.specs.hashes import OWN
from autotune_lib.specs.registry import catalogue


def staleness() -> Callable[[Record], bool]:
    """Returns the test of whether a record is stale. A user's kernel never is, as its source is unknown here."""
    specs = [*catalogue().values(), *map(load_array_spec, shipped().values())]
    current = {"", *(each for spec in specs for each in spec.hashes)}
    return lambda record: (
        record.variant != "own"
        and not all(part in current or part.startswith(OWN) for part in record.source_hash.split("+"))
    )


def pruned(records: Iterable[Record], is_stale: Callable[[Record], bool]) -> list[Record]:
    """Drops stale records. If a subject's fastest is stale, all its records go, or the next would pass for a winner."""
    subjects = (each for each in store.by_subject(records).values() if not is_stale(min(each, key=lambda r: r.time_us)))
    return [record for each in subjects for record in each if not is_stale(record)]
