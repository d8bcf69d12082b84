"""Parameters that tuning has found to give wrong results, kept in the user's cache so that every folder knows them."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from autotune_lib import paths


def path_of(source_hash: str) -> Path:
    return paths.cache_folder() / "rejected" / source_hash


def read(source_hash: str) -> set[str]:
    """The tokens of `ArraySpec.token`. Each is an empty file, so processes need no lock and none can be damaged."""
    try:
        return {each.name for each in path_of(source_hash).iterdir()}
    except OSError:
        return set()


def add(source_hash: str, tokens: Collection[str]) -> None:
    """The records have them too, which is enough if the cache cannot be written."""
    with suppress(OSError):
        for token in tokens:
            path_of(source_hash).mkdir(parents=True, exist_ok=True)
            (path_of(source_hash) / token).touch()
