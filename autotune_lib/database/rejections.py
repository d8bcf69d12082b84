"""Parameters that tuning has found to give wrong results, kept in the user's cache so that every folder knows them."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from autotune_lib import paths
from autotune_lib.files import digest_of


def path_of(source_hash: str) -> Path:
    return paths.cache_folder() / "rejected" / source_hash


def read(source_hash: str, where: str = "") -> set[str]:
    """The `token_of` of each rejected configuration: from every tuning, or only from the one that `where` names.

    Each is an empty file, so processes need no lock and none can be damaged.
    """
    try:
        names = [each.name.partition(".") for each in path_of(source_hash).iterdir()]
    except OSError:
        return set()
    return {token for token, _, place in names if not where or place == _short(where)}


def note(source_hash: str, where: str, wrong: Collection[str], right: Collection[str]) -> set[str]:
    """Stores one tuning's verdicts, and returns all rejections for `where`, which names its sizes, dtype and device.

    A rejection is lifted only when the configuration passes with the same `where`. Records store the rejections too, in
    case the cache cannot be written.
    """
    folder, place = path_of(source_hash), _short(where)
    with suppress(OSError):
        for token in right:
            (folder / f"{token}.{place}").unlink(missing_ok=True)
        for token in wrong:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{token}.{place}").touch()
    return read(source_hash, where).difference(right).union(wrong)


def _short(where: str) -> str:
    return digest_of(where.encode())[:8]
