"""Writing files so that a crash leaves either the old contents or the new, and telling those apart."""

import errno
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_SQLITE = b"SQLite format 3\0"


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path`, or of its target if it is a link, if the block succeeds.

    The file keeps its mode and owner. Only a database may take the place of one.
    """
    target = Path(os.path.realpath(path))
    old = path.stat() if path.exists() else None
    if (old and not stat.S_ISREG(old.st_mode)) or target.is_symlink():
        raise ValueError(f"{path} is not an ordinary file: name another output")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        scratch.touch(0o600 if old else 0o666)
        yield scratch
        if old and _is_database(target) and not _is_database(scratch):
            raise ValueError(f"{path} is a database, which this would destroy: name another output")
        with scratch.open("rb") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only now
        if old:
            _take_over_access(scratch, old)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _take_over_access(path: Path, old: os.stat_result) -> None:
    """If it cannot keep its group, the new one gets no more than everyone has."""
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.chown(path, *owner)
    mode = stat.S_IMODE(old.st_mode)
    path.chmod(mode if path.stat().st_gid == old.st_gid else mode & (~0o070 | (mode & 0o007) << 3))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def is_disk_full(error: Exception) -> bool:
    """Such an error says nothing of a matrix or a kernel. A compiler reports it only in words."""
    text = f"{error} {getattr(error, 'stderr', '')}"
    return any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT))


def edition_of(path: Path) -> tuple[int, ...]:
    """Changes when the file is written or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def write_lines(path: Path, items: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as scratch:
        scratch.write_text("".join(json.dumps(item) + "\n" for item in items))


def append_line(path: Path, item: dict[str, Any]) -> None:
    with path.open("a") as file:
        file.write(json.dumps(item) + "\n")


def resume_lines(path: Path) -> list[dict[str, Any]]:
    """Reads a JSON Lines file that will be appended to, and cuts off a half-written last line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        text = file.read()
        whole = text[: text.rfind(b"\n") + 1]
        try:
            lines = [json.loads(line) for line in whole.splitlines()]
        except ValueError as error:
            raise ValueError(f"{path} is not JSON Lines, and is left as it was: {error}") from None
        if whole != text and not text[len(whole) :].startswith(b"{"):
            raise ValueError(f"{path} is not JSON Lines, and is left as it was")
        file.truncate(len(whole))
    return lines
