"""Writing files so that a crash leaves either the old contents or the new, and telling those apart."""

import errno
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only now
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
        file.truncate(len(whole))
    return [json.loads(line) for line in whole.splitlines()]
